"""The tests that every destination must pass. In a test file of your own:

class TestMine(DestinationSuite):
    @pytest.fixture
    def subject(self, tmp_path):
        return Subject(Mine(tmp_path / "out"), read=lambda: read_with_another_library(tmp_path / "out"))
"""

import base64
import json
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from cronload.columns.staging import stage
from cronload.core.contracts import Destination, Json, Load, Notes, Rows, Run, Traits, Writer, Written
from cronload.core.errors import CronloadError

Row = dict[str, Any]
_NOON = datetime(2030, 6, 1, 12, tzinfo=UTC)
_ORDINARY: Row = {
    "big": 9007199254740993,
    "huge": 2**64,
    "endless": int("1234567890" * 8),
    "ratio": 0.1,
    "yes": True,
    "price": Decimal("1234567890.0123456789"),
    "code": "00420",
    "words": 'a,"b"\n\\N\t😀 é',
    "data": b"\x00\xff",
    "day": date(1969, 12, 31),
    "clock": time(23, 59, 59, 5),
    "wall": datetime(2030, 6, 1, 12, 0, 0, 1),
    "instant": _NOON,
    "tags": [{"k": [1, None]}, "y,z"],
    "token": uuid.UUID(int=7),
}


@dataclass
class Subject:
    """An empty destination, whose key is `id` if it takes one, and a way to read all that it holds or was sent.

    `read` gives each value as Python's own type or as its usual text. `keeps_cursor` may be false only where every
    load replaces all rows.
    """

    destination: Destination
    read: Callable[[], Sequence[Mapping[str, Any]]]
    keeps_cursor: bool = True
    pipeline: str = field(default_factory=lambda: f"suite_{uuid.uuid4().hex[:8]}")

    def open(self, **options: Any) -> closing[Writer]:
        """A writer for a load that expects the cursor that is stored now. `options` are fields of `Load`."""
        run = Run(uuid.uuid4().hex, self.pipeline, _NOON, _NOON - timedelta(days=1), _NOON, datetime.now(UTC))
        if "expected" not in options:
            options["expected"] = self.cursor()
        options.setdefault("complete", self.destination.needs_all_rows())
        return closing(self.destination.open(Load("suite", run, options.pop("notes", Notes()), **options)))

    def cursor(self) -> Json:
        with self.open(expected=None) as writer:
            return writer.cursor()

    def load(self, *batches: Any, **options: Any) -> Written:
        """Write and commit lists of dicts or Arrow tables."""
        with _staged(*batches) as rows, self.open(**options) as writer:
            written = writer.write(rows)
            writer.commit(_cursor())
        return written

    def ids(self) -> list[int]:
        """Repeats show, unless the destination is one that delivers at least once."""
        ids = [int(row["id"]) for row in self.read()]
        return sorted(set(ids) if self.sends else ids)

    @property
    def sends(self) -> bool:
        return self.destination.load_mode() == "send"

    def after(self, first: list[int], second: list[int]) -> list[int]:
        """The ids that two loads leave."""
        return second if self.destination.needs_all_rows() else first + second


class DestinationSuite:
    """Inherit from it, and add a pytest fixture called `subject`."""

    def test_opening_changes_nothing(self, subject: Subject) -> None:
        with subject.open() as writer:
            _equal((writer.cursor(), writer.target().filled), (None, False))
        subject.destination.probe()
        _equal(subject.ids(), [])

    def test_values_arrive_exact(self, subject: Subject) -> None:
        rows = [{"id": 1, **_ORDINARY}, {"id": 2, **dict.fromkeys(_ORDINARY)}]
        _equal(subject.load(rows).rows, 2)
        _holds(subject, rows)

    def test_every_batch_arrives(self, subject: Subject) -> None:
        _equal(subject.load(*(_numbered(range(start, start + 700)) for start in (0, 700, 1400))).rows, 2100)
        _equal(subject.ids(), list(range(2100)))

    def test_a_second_load_follows_the_mode(self, subject: Subject) -> None:
        subject.load(_numbered([1, 2]))
        subject.load(_numbered([3]))
        _equal(subject.ids(), subject.after([1, 2], [3]))

    def test_columns_widen_appear_and_get_a_type(self, subject: Subject) -> None:
        rows: list[Row] = [{"id": 1, "qty": 2, "late": None}, {"id": 2, "qty": Decimal("2.5"), "late": 7, "new": "x"}]
        subject.load(rows[:1])
        subject.load(rows[1:])
        _holds(subject, [{"new": None} | row for row in rows if row["id"] in subject.after([1], [2])])

    def test_the_cursor_is_stored_exactly_and_moves_without_rows(self, subject: Subject) -> None:
        subject.load(_numbered([1]))
        cursor = _cursor() | {"state": {"mark": 2**70, "rate": Decimal("0.1"), "text": "é'\"\\", "none": None}}
        with subject.open() as writer:
            writer.commit(cursor)
        _equal(subject.cursor(), cursor if subject.keeps_cursor or not subject.destination.needs_all_rows() else None)
        _equal(subject.ids(), [1])

    def test_a_load_that_fails_or_is_not_committed_can_be_run_again(self, subject: Subject) -> None:
        subject.load(_numbered([1]))
        before = subject.cursor()
        with _staged(_numbered(range(2, 600)), _numbered(range(600, 1200))) as rows:

            def fail_halfway(names: Sequence[str]) -> Iterator[Any]:
                yield from islice(rows.read(names), 1)
                raise CronloadError("The source failed.")

            with subject.open() as writer, _refused():
                writer.write(replace(rows, read=fail_halfway))
            with subject.open() as writer:
                writer.write(rows)
        _equal(subject.cursor(), before)
        if not subject.sends:
            _equal(subject.ids(), [1])
        subject.load(_numbered(range(2, 1200)))
        _equal(subject.ids(), subject.after([1], list(range(2, 1200))))

    def test_of_two_runs_that_read_one_cursor_the_second_stores_nothing(self, subject: Subject) -> None:
        for number in (1, 2):  # from no cursor, and from a stored one
            stale = subject.cursor()
            subject.load(_numbered([number]))
            current = subject.cursor()
            if subject.keeps_cursor:
                with _refused():
                    subject.load(_numbered([9]), expected=stale)
                with _refused(), subject.open(expected=stale) as writer:
                    writer.commit(_cursor())
            _equal(subject.cursor(), current)
        _equal([number for number in subject.ids() if number != 9 or not subject.sends], subject.after([1], [2]))

    def test_rows_that_are_read_again_are_held_once(self, subject: Subject) -> None:
        window = {"traits": Traits(("id",), "changed", rereads=True), "next_rereads_from": _NOON}
        rows = [{"id": number, "changed": changed} for number, changed in enumerate([_NOON, None, _NOON, None])]
        subject.load(rows[:2], **window)
        subject.load(rows, rereads_from=_NOON, **window)
        subject.load(rows, rereads_from=_NOON, **window)
        _equal(subject.ids(), [0, 1, 2, 3])

    def test_drop_discards_what_was_stored(self, subject: Subject) -> None:
        subject.load(_numbered([1]))
        subject.load(_numbered([2]), drop=True)
        _equal(subject.ids(), [1, 2] if subject.sends else [2])

    def test_no_rows_wipe_nothing_by_default(self, subject: Subject) -> None:
        subject.load(_numbered([1]))
        if subject.destination.needs_all_rows():
            with _refused():
                subject.load([])
        else:
            _equal(subject.load([]).rows, 0)
        _equal(subject.ids(), [1])


def _cursor() -> dict[str, Any]:
    return {"format": 1, "revision": uuid.uuid4().hex}


def _numbered(ids: Sequence[int]) -> list[Row]:
    return [{"id": number, "name": f"row {number}"} for number in ids]


@contextmanager
def _staged(*batches: Any) -> Iterator[Rows]:
    with tempfile.TemporaryDirectory() as folder:
        yield stage(batches, Path(folder), Notes())


@contextmanager
def _refused() -> Iterator[None]:
    try:
        yield
    except CronloadError:
        return
    raise AssertionError("This should have raised CronloadError.")


def _equal(found: object, wanted: object) -> None:
    assert found == wanted, f"Found {found!r:.500}, and not {wanted!r:.500}."


def _holds(subject: Subject, rows: list[Row]) -> None:
    _equal(subject.ids(), [row["id"] for row in rows])
    found = {int(row["id"]): row for row in subject.read()}
    for row in rows:
        for name, wanted in row.items():
            _equal((name, _like(wanted, found[row["id"]].get(name))), (name, wanted))


def _like(wanted: object, found: Any) -> object:
    """`found` in the type of `wanted`, by a reading that cannot repair a value."""
    if found is None or wanted is None or isinstance(wanted, str):
        return found
    if isinstance(wanted, bool):
        return str(found).lower() in ("true", "1")
    if isinstance(wanted, int | Decimal):
        return Decimal(str(found))
    if isinstance(wanted, bytes):
        return base64.b64decode(found) if isinstance(found, str) else bytes(found)
    if isinstance(wanted, date | time):
        value = type(wanted).fromisoformat(str(found))
        # A database with no zoned type holds instants in UTC.
        return value.replace(tzinfo=getattr(value, "tzinfo", None) or UTC) if wanted is _NOON else value  # type: ignore[call-arg]
    if isinstance(wanted, list):
        return json.loads(found) if isinstance(found, str) else found
    return type(wanted)(str(found))  # type: ignore[call-arg]
