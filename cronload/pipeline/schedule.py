"""When a pipeline is due. That follows from its history, never from the cron event that started the job."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from cronload.core.errors import CronloadError, suggest

Interval = tuple[datetime, datetime]  # a run is scheduled for its interval's end
MAX_INTERVALS = 10_000


@dataclass(frozen=True)
class Schedule:
    when: str | None = None  # a cron line, "manual", or None for every time that the workflow fires
    timezone: str = "UTC"
    catch_up: bool = False

    def __post_init__(self) -> None:
        now = datetime.now(self.zone)
        if self.catch_up and not self.cron:
            raise CronloadError("catch_up needs a schedule.", 'Add one, such as schedule="17 3 * * *".')
        if self.cron:
            from cronsim import CronSimError

            try:
                if len(self.cron.split()) != 5:
                    raise CronSimError("it needs five fields")
                next(self._ticks(now))
            except (CronSimError, StopIteration) as error:
                raise CronloadError(
                    f"schedule={self.when!r} is not a cron line ({str(error).lower() or 'it never fires'}).",
                    'Write minute, hour, day, month and weekday, such as "17 3 * * *", or "manual".',
                ) from None

    @property
    def cron(self) -> str | None:
        return None if self.when == "manual" else self.when

    @property
    def zone(self) -> tzinfo:
        if self.timezone == "UTC":
            return UTC
        import zoneinfo

        try:
            return zoneinfo.ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            advice = suggest(self.timezone, sorted(zoneinfo.available_timezones()))
            raise CronloadError(f"timezone={self.timezone!r} is not known.", advice) from None

    def describe(self) -> str:
        return f"{self.cron} ({self.timezone})" if self.cron else self.when or "with the workflow"

    def next_after(self, moment: datetime) -> datetime | None:
        return next(self._ticks(moment), None) if self.cron else None

    def current(self, now: datetime, last: datetime | None = None) -> Interval:
        """The latest interval that has ended. It reaches back to the `last` completed run, so it leaves no gap."""
        if not self.cron:
            return (last or now - timedelta(days=1)).astimezone(self.zone), now.astimezone(self.zone)
        end, start = itertools.islice(self._ticks(now, backwards=True), 2)
        return last.astimezone(self.zone) if last and last.timestamp() < start.timestamp() else start, end

    def due(self, now: datetime, last: datetime | None) -> list[Interval]:
        if not self.cron:
            return [] if self.when == "manual" else [self.current(now, last)]
        if last and self.catch_up:
            return list(itertools.islice(self.intervals(last, now), MAX_INTERVALS))
        interval = self.current(now, last)
        return [interval] if not last or last.timestamp() < interval[1].timestamp() else []

    def between(self, start: datetime, end: datetime) -> list[Interval]:
        """A backfill's intervals: cut at each tick, and covering `start` to `end` exactly."""
        start, end = (m.astimezone(self.zone) if m.tzinfo else m.replace(tzinfo=self.zone) for m in (start, end))
        if start.timestamp() >= end.timestamp():
            raise CronloadError("--from must be before --to.")
        cut = list(itertools.islice(self.intervals(start, end), MAX_INTERVALS + 1)) if self.cron else []
        if len(cut) > MAX_INTERVALS:
            raise CronloadError(f"That is more than {MAX_INTERVALS:,} intervals.", "Backfill a shorter span.")
        reached = cut[-1][1] if cut else start
        return cut if reached.timestamp() == end.timestamp() else [*cut, (reached, end)]

    def intervals(self, start: datetime, end: datetime) -> Iterator[Interval]:
        ticks = itertools.takewhile(lambda tick: tick.timestamp() <= end.timestamp(), self._ticks(start))
        return itertools.pairwise(itertools.chain([start.astimezone(self.zone)], ticks))

    def _ticks(self, moment: datetime, backwards: bool = False) -> Iterator[datetime]:
        """Ticks after `moment`, or at and before it. Instants are compared: a wall clock repeats an hour in autumn."""
        from cronsim import CronSim

        # cronsim goes by the wall clock, so start clear of any clock change and drop what is on the wrong side.
        margin = timedelta(hours=2 if backwards else -2)
        ticks = CronSim(str(self.cron), (moment.astimezone(UTC) + margin).astimezone(self.zone), reverse=backwards)
        distinct = (next(same) for _, same in itertools.groupby(ticks, datetime.timestamp))
        return (tick for tick in distinct if (tick.timestamp() <= moment.timestamp()) == backwards)
