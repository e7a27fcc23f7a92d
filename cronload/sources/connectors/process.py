"""Another program's output in blocks of whole lines. It and its children end when we do, even if we are killed."""

import contextlib
import fcntl
import os
import select
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from cronload.core.errors import CronloadError

MAX_LINE_BYTES = 128 * 2**20
_BLOCK = 2**20
_TAIL = 4000
_TICK = 0.2
# It leads the process group, and wakes when its input closes, which the kernel sees to however we end.
_GUARD = 'read _; "$@"; kill -KILL 0'


class Process:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], cleanup: Sequence[str] = ()) -> None:
        """`cleanup` is a command that stops what a signal does not reach, such as a container."""
        self.said = b""  # the end of its stderr
        self.code: int | None = None
        self._partial = bytearray()
        null, pipe = subprocess.DEVNULL, subprocess.PIPE
        guard = ["/bin/sh", "-c", _GUARD, "guard", *cleanup]
        self._guard = subprocess.Popen(guard, stdin=pipe, stdout=null, stderr=null, env=env, process_group=0)
        try:
            self._child = subprocess.Popen(
                command, stdin=null, stdout=pipe, stderr=pipe, env=env, process_group=self._guard.pid
            )
        except OSError as error:
            self._guard.communicate()
            raise CronloadError(
                f"{command[0]} could not be started ({error.strerror}).", "Install it, or correct its name."
            ) from None
        assert self._child.stdout and self._child.stderr
        self._out, self._errors = self._child.stdout.fileno(), self._child.stderr.fileno()
        self._open = [self._out, self._errors]
        with contextlib.suppress(AttributeError, OSError):  # Linux alone has this, and it may say no
            fcntl.fcntl(self._out, fcntl.F_SETPIPE_SZ, _BLOCK)

    def blocks(self) -> Iterator[bytes]:
        """Yields an empty block while there is nothing, so that the caller can watch the time."""
        while self._open or self._child.poll() is None:
            if self._child.poll() is not None:
                self._stop()  # its children may hold the pipes open
            block = self._read(_TICK if self._open else 0.005)
            if block is None and self._guard.returncode is not None:
                break
            yield block or b""
        self.code = self._child.returncode
        if self._partial and not self.code:  # after a failure, the failure explains a cut-off line
            yield bytes(self._partial)

    def unread(self) -> bytes:
        """Stop it, and return the lines that it had written."""
        self._stop()
        blocks: list[bytes] = []
        while self._open and len(blocks) < 100 and (block := self._read(0)) is not None:
            blocks.append(block)
        return b"".join(blocks)

    def _read(self, seconds: float) -> bytes | None:
        ready, block = select.select(self._open, [], [], seconds)[0], b""
        for pipe in ready:
            if not (data := os.read(pipe, _BLOCK)):
                self._open.remove(pipe)
            elif pipe == self._errors:
                self.said = (self.said + data)[-_TAIL:]
            elif end := data.rfind(b"\n") + 1:
                block, self._partial = b"".join([self._partial, data[:end]]), bytearray(data[end:])
            else:
                self._partial += data
        if len(self._partial) > MAX_LINE_BYTES:
            self._partial.clear()
            raise CronloadError(f"The connector wrote a line of over {MAX_LINE_BYTES // 2**20} MB.")
        return block if ready else None

    def _stop(self) -> None:
        if self._guard.returncode is None:
            try:
                self._guard.communicate(timeout=5)
            except subprocess.TimeoutExpired:
                os.killpg(self._guard.pid, 9)
                self._guard.wait()
            self._child.kill()  # it may have left the group

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._child:
            self._stop()
