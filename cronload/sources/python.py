"""Rows from a function of the user's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cronload.core.contracts import Checkpoint, Notes, ReadContext, Records
from cronload.core.errors import CronloadError, explain, shape
from cronload.core.secrets import Secret, Secrets, named, only
from cronload.core.settings import Duration
from cronload.sources.cursor import CursorSource

_OFFERED = ("since", "until", "run")
_PAGE = 500  # dicts


@dataclass(frozen=True, init=False)
class Python(CursorSource):
    """The function returns or yields dicts, Arrow, or pandas or Polars frames. It may ask for since, until and run."""

    function: Callable[..., Any]
    declared: tuple[Secret, ...] = field(default=(), compare=False)

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        cursor: str | None = None,
        key: str | Sequence[str] | None = None,
        lookback: Duration | None = None,
        start: object = None,
        epoch: str | None = None,
        secrets: Secrets = (),
    ) -> None:
        # Written out, because as a field `secrets` would hide the method of that name.
        super().__init__(cursor=cursor, key=key, lookback=lookback, start=start, epoch=epoch)
        object.__setattr__(self, "function", function)
        object.__setattr__(self, "declared", named(secrets))
        self._wanted()

    def _wanted(self) -> list[str]:
        if not callable(self.function):
            raise CronloadError("sources.Python takes a function.", "Pass its name, with no () after it.")
        if inspect.iscoroutinefunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise CronloadError("sources.Python takes a plain function.", "Have it call yours with asyncio.run().")
        try:
            signature = inspect.signature(self.function)
            wanted = [name for name in _OFFERED if name in signature.parameters]
            signature.bind(**dict.fromkeys(wanted))
        except TypeError as error:
            raise CronloadError(
                f"The function of sources.Python cannot be called ({error}).",
                "It can ask for since, until and run. Give any other parameter a default.",
            ) from None
        except ValueError:  # a built-in with no signature
            return []
        if not self.cursor and "since" in wanted and signature.parameters["since"].default is signature.empty:
            raise CronloadError("The function asks for `since`, which needs a cursor.", "Name its column with cursor=.")
        return wanted

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint]:
        scan = self.scan(context)
        offered = {"run": context.run} | ({"since": scan.low, "until": scan.high} if scan else {})
        with only(self.secrets()):
            try:
                result = self.function(**{name: offered[name] for name in self._wanted() if name in offered})
                for records in _pages(_items(result), context.notes):
                    yield scan.keep(records) if scan else records
            except (Exception, SystemExit) as error:
                raise explain(error) from None
        if scan:
            yield scan.checkpoint()


def _is_table(item: object) -> bool:
    return hasattr(item, "__arrow_c_stream__") or hasattr(item, "collect_batches")


def _items(result: object) -> Iterator[Any]:
    """Every dict and table, however they are grouped."""
    if result is None:
        raise CronloadError("The function gave nothing.", "End it with `return rows`; for no rows, return [].")
    if isinstance(result, Mapping) or _is_table(result):
        yield result
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes):
        for item in result:
            if type(item) is dict:
                yield item
            elif hasattr(item, "_asdict"):
                yield item._asdict()
            elif item is not None:
                yield from _items(item)
    else:
        raise CronloadError(
            f"The function gave {shape(result)} where a row was expected.",
            "Give dicts, an Arrow table, or a pandas or Polars frame.",
        )


def _pages(items: Iterable[Any], notes: Notes) -> Iterator[Records]:
    page: list[dict[str, Any]] = []
    for item in items:
        is_row = type(item) is dict or isinstance(item, Mapping)
        if is_row:  # a copy, since a function may yield one dict again and again
            page.append({k: None if isinstance(v, float) and v != v else v for k, v in item.items()})
        if page and (len(page) >= _PAGE or not is_row):
            yield page
            page = []
        if not is_row:
            from cronload.columns.frames import batches

            yield from batches(item, notes)
    if page:
        yield page
