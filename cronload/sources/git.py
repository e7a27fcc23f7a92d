"""The commits of a local Git repository, in the core columns that GitHub gives."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cronload.core.contracts import Checkpoint, ReadContext, Records, Run, Source, Traits
from cronload.core.errors import CronloadError
from cronload.core.settings import minimal_environment

COMMITS = Traits(key=("sha",))
REREADS = Traits(key=("sha",), rereads=True)  # after a force-push, commits that are loaded already may come again
_FIELDS = ["%H", "%T", "%P", "%an", "%ae", "%at", "%cn", "%ce", "%ct", "%B"]


@dataclass(frozen=True)
class Git(Source):
    """The commits that `branch` reaches in the repository at `path`. The cursor is the head's SHA."""

    path: str | Path = "."
    _: KW_ONLY
    branch: str = "HEAD"

    def __post_init__(self) -> None:
        if "://" in str(self.path):
            raise CronloadError("Git() reads a folder, not a URL.", "Clone it first, or use sources.GitHub.")

    def is_incremental(self) -> bool:
        return True

    def traits(self) -> Traits:
        return COMMITS

    def probe(self) -> None:
        self._head()

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
        if not (head := self._head()):
            return
        if context.run.backfill:
            yield from filter(None, (in_interval(commits, context.run) for commits in self._log(head)))
            return
        state = context.state or {"head": None, "rewritten": False}
        base, rewritten = state["head"], state["rewritten"]
        if base != head:
            if base and not self._resolve(base):
                context.notes.say("Git no longer knows the last commit that was read, so all are read again.")
                base, rewritten = None, True
            if rewritten:
                yield REREADS
            yield from self._log(f"{base}..{head}" if base else head)
            rewritten = rewritten or bool(base and self._ask("merge-base", "--is-ancestor", base, head).returncode)
        yield Checkpoint({"head": head, "rewritten": rewritten})

    def _head(self) -> str | None:
        shallow = self._ask("rev-parse", "--is-shallow-repository")
        if shallow.returncode:
            if "safe.directory" in shallow.stderr:
                raise CronloadError(
                    f"Git does not trust {str(self.path)!r}, because another user owns it.",
                    "Run as that user, or add the folder to safe.directory in Git's global configuration.",
                )
            raise CronloadError(
                f"{str(self.path)!r} is not a Git repository.",
                "Get it with `git clone` (a downloaded ZIP has no history), or use sources.GitHub.",
                private=shallow.stderr,
            )
        if shallow.stdout.strip() == "true":
            raise CronloadError(
                f"{str(self.path)!r} is a shallow clone, so most of its history is missing.",
                "Run `git fetch --unshallow`, or in a workflow give actions/checkout `fetch-depth: 0`.",
            )
        head = self._resolve(self.branch)
        if not head and self.branch != "HEAD":
            raise CronloadError(f"{str(self.path)!r} has no branch {self.branch!r}.", "Check the name, or fetch it.")
        return head

    def _resolve(self, name: str) -> str | None:
        found = self._ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return None if found.returncode else found.stdout.strip()

    def _start(self, *arguments: str, **options: Any) -> subprocess.Popen[Any]:
        try:
            command = ["git", "-C", str(self.path), *arguments]
            return subprocess.Popen(command, stdout=subprocess.PIPE, env=minimal_environment(), **options)
        except FileNotFoundError:
            raise CronloadError("The program git is not installed.", "Install it, or use sources.GitHub.") from None

    def _ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        process = self._start(*arguments, stderr=subprocess.PIPE, errors="replace")
        output, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def _log(self, commits: str) -> Iterator[list[dict[str, Any]]]:
        arguments = ["-z", "--no-show-signature", "--encoding=UTF-8", "--format=" + "%x00".join(_FIELDS), commits, "--"]
        with self._start("log", *arguments, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            rest, size = b"", len(_FIELDS)
            while chunk := process.stdout.read(2**20):
                fields = (rest + chunk).split(b"\0")
                whole = (len(fields) - 1) // size * size
                texts, rest = [field.decode(errors="replace") for field in fields[:whole]], b"\0".join(fields[whole:])
                yield [_commit(texts[at : at + size]) for at in range(0, whole, size)]
        if process.returncode:
            raise CronloadError(f"Git could not read all of {str(self.path)!r}.", "Run `git fsck`, or clone it again.")


def _commit(fields: list[str]) -> dict[str, Any]:
    sha, tree, parents, *people, message = fields
    commit = {"author": _person(*people[:3]), "committer": _person(*people[3:]), "message": message.rstrip("\n")}
    return {"sha": sha, "commit": commit | {"tree": {"sha": tree}}, "parents": [{"sha": p} for p in parents.split()]}


def _person(name: str, email: str, seconds: str) -> dict[str, str | None]:
    try:
        date = datetime.fromtimestamp(int(seconds), UTC).isoformat().replace("+00:00", "Z")
    except (ValueError, OverflowError, OSError):  # some old tools wrote no date, or an impossible one
        date = None
    return {"name": name, "email": email, "date": date}


def in_interval(commits: list[dict[str, Any]], run: Run) -> list[dict[str, Any]]:
    """The commits whose committer date is in the run's interval."""
    dated = ((commit, (commit["commit"].get("committer") or {}).get("date")) for commit in commits)
    return [c for c, date in dated if date and run.interval_start <= datetime.fromisoformat(date) < run.interval_end]
