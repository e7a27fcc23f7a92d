"""A MongoDB collection."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from cronload.core.contracts import Checkpoint, Json, Notes, ReadContext, Records, Traits
from cronload.core.errors import CronloadError, Transient, require
from cronload.core.secrets import Secret, reveal
from cronload.core.threads import ahead
from cronload.sources.cursor import ROWS_PER_SECOND, Cursor, CursorSource, Scan
from cronload.sources.cursor_values import Value, instant, parse, text_bound
from cronload.warehouse.address import patience

NOT_A_DATE = "dates outside the years 1 to 9999 stored as null"
NOT_A_NUMBER = "decimals that are NaN or infinite stored as null"
_BATCH = 10_000  # documents; the server also ends a batch at 16 MB
_SMALL_BYTES = 2**15  # the driver decodes these sooner than Arrow loads
_OBJECT_ID = re.compile("[0-9a-f]{24}")
_clients: dict[tuple[int, str], Any] = {}


class _IdCursor(Cursor):
    def parse(self, raw: object) -> Value | None:
        """An ObjectId starts with the second in which it was made."""
        if isinstance(raw, str) and _OBJECT_ID.fullmatch(raw):
            return datetime.fromtimestamp(int(raw[:8], 16), UTC)
        return super().parse(raw)


@dataclass(frozen=True)
class Mongo(CursorSource):
    collection: str
    url: str | Secret = field(kw_only=True)
    database: str | None = field(default=None, kw_only=True)  # if the URL names none
    filter: Mapping[str, Any] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.collection, str) or not self.collection or "://" in self.collection:
            raise CronloadError("The first argument of sources.Mongo is a collection's name.", "Pass the URL as url=.")
        if not isinstance(self.filter, Mapping | None):
            raise CronloadError("filter= takes a dict.", "Write it like {'status': 'paid'}.")

    def column_cursor(self) -> Cursor | None:
        by_id = self.cursor == "_id"
        return _IdCursor("_id", self.lookback, self.start, self.epoch) if by_id else super().column_cursor()

    def traits(self) -> Traits:
        traits = super().traits()
        return Traits(traits.key or ("_id",), traits.cursor, rereads=traits.rereads)

    def rereads_from(self, state: Json) -> Value | None:
        low = super().rereads_from(state)
        return None if self.cursor == "_id" and isinstance(low, date) else low  # the column holds ids, not times

    def probe(self) -> None:
        with self._opened() as collection:
            self._check_exists(collection)

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint]:
        scan, found = self.scan(context), False
        with self._opened() as collection:
            bson = require("bson", "pymongo")
            options, in_order = _codec_options(bson, context.notes), False
            if scan and scan.nulls and context.deadline < math.inf:
                affordable = ROWS_PER_SECOND * (context.deadline - time.time())
                in_order = bool(scan.position) or collection.estimated_document_count() > affordable
            order = {"sort": [(self.cursor, 1)], "allow_disk_use": True} if in_order else {}
            wanted = [part for part in (self.filter, scan and _new_documents(bson, scan)) if part]
            with closing(ahead(_fetch(collection, {"$and": wanted} if wanted else {}, order), depth=1)) as batches:
                for batch in batches:
                    documents = _flat(batch) or bson.decode_all(batch, options)
                    found = found or bool(documents)
                    yield scan.keep(documents) if scan else documents
                    if scan and in_order and documents:
                        yield from scan.passed(_last_place(bson, batch, scan.cursor.column))
            if not found:
                self._check_exists(collection)
        if scan:
            yield scan.checkpoint()

    def _check_exists(self, collection: Any) -> None:
        # To MongoDB a misspelt name is an empty collection.
        names = collection.database.list_collection_names(nameOnly=True, authorizedCollections=True)
        if self.collection not in names:
            raise CronloadError(f"There is no collection {self.collection!r}.", "Check its name, and the database's.")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        pymongo, url = require("pymongo", "pymongo"), reveal(self.url)
        try:
            if (slot := (os.getpid(), url)) not in _clients:
                limits = {"serverSelectionTimeoutMS": int(patience(20, least=2) * 1000), "socketTimeoutMS": 1_800_000}
                defaults = {name: limit for name, limit in limits.items() if name.lower() not in url.lower()}
                _clients[slot] = pymongo.MongoClient(url, datetime_conversion="DATETIME_AUTO", **defaults)
            database = _clients[slot][self.database] if self.database else _clients[slot].get_default_database()
            yield database[self.collection]
        except (pymongo.errors.PyMongoError, require("bson.errors", "pymongo").BSONError, ValueError) as error:
            raise _explain(error, pymongo.errors) from None


def _fetch(collection: Any, wanted: Mapping[str, Any], order: Mapping[str, Any]) -> Iterator[bytes]:
    with collection.find_raw_batches(wanted, batch_size=_BATCH, **order) as batches:
        yield from batches


def _flat(batch: bytes) -> Any:
    if len(batch) < _SMALL_BYTES:
        return None
    from cronload.sources.mongo_flat import flat_batch

    return flat_batch(batch)


def _last_place(bson: Any, batch: bytes, path: str) -> object:
    """The last cursor value, if MongoDB sorts by it as the cursor does. Text comes first, and in another order."""
    lazily = bson.raw_bson.DEFAULT_RAW_BSON_OPTIONS.with_options(
        datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO
    )
    document = bson.decode_all(batch, lazily)[-1]
    for key in path.split("."):
        document = document.get(key) if isinstance(document, Mapping) else None
    if isinstance(document, datetime):
        return instant(document)
    return document if isinstance(document, int | float) else getattr(document, "generation_time", None)


def _new_documents(bson: Any, scan: Scan) -> dict[str, Any]:
    """What is known to be out of bounds is left out, since a comparison matches only values of its own type."""
    name, low = scan.cursor.column, scan.low if scan.position is None else parse(scan.position)
    outside = [
        {name: {"$gte" if upper else "$lt": limit}}
        for bound, text_edge, upper in ((low, scan.low, False), (scan.high, scan.high, True))
        for limit in _limits(bson, name, bound, text_edge, upper)
    ]
    return {"$or": [{"$nor": outside}, {name: ""}]} if outside else {}


def _limits(bson: Any, name: str, bound: Value | None, text_edge: Value | None, upper: bool) -> Iterator[object]:
    """A bound in each type that the field may have. Text is not read in order, so a position says nothing of it."""
    if isinstance(bound, date):
        yield instant(bound)
        second = (math.ceil if upper else math.floor)(instant(bound).timestamp())
        if name == "_id" and 0 <= second < 2**32:
            yield bson.ObjectId(f"{second:08x}".ljust(24, "0"))
        elif name != "_id" and isinstance(text_edge, date) and (day := text_bound(text_edge, upper)):
            yield day
    elif isinstance(bound, int) and abs(bound) < 2**63:
        yield bound
    elif bound is not None:  # a float is stored a little above or below what it prints as
        yield math.nextafter(float(bound), math.inf if upper else -math.inf)


def _codec_options(bson: Any, notes: Notes) -> Any:
    """BSON's own types as plain values, converted while a batch is decoded."""

    def decimal(value: Any) -> Decimal | None:
        exact: Decimal = value.to_decimal()
        if exact.is_finite():
            return exact
        notes.count(NOT_A_NUMBER)
        return None

    plain: dict[type, Callable[[Any], object]] = {
        bson.ObjectId: str,
        bson.Int64: int,
        bson.Decimal128: decimal,
        bson.Binary: bytes,
        bson.Code: str,
        bson.DatetimeMS: lambda _: notes.count(NOT_A_DATE),
        bson.Timestamp: lambda value: value.time << 32 | value.inc,
        bson.Regex: lambda value: (
            f"/{value.pattern}/" + "".join(f for f in "imsux" if value.flags & getattr(re, f.upper()))
        ),
        bson.DBRef: lambda value: dict(value.as_doc()),
        bson.MinKey: lambda _: "MinKey",
        bson.MaxKey: lambda _: "MaxKey",
    }
    decoders = [
        type("Decoder", (bson.codec_options.TypeDecoder,), {"bson_type": kind, "transform_bson": staticmethod(make)})()
        for kind, make in plain.items()
    ]
    return bson.CodecOptions(
        tz_aware=True,
        uuid_representation=bson.UuidRepresentation.STANDARD,
        type_registry=bson.codec_options.TypeRegistry(decoders),
        datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO,
    )


def _explain(error: Exception, errors: Any) -> CronloadError:
    message, code = str(error), getattr(error, "code", None)
    if isinstance(error, errors.ConnectionFailure | errors.CursorNotFound):
        fix = "Check the host and port, that the server is running, and that its IP access list lets this machine in."
        return Transient("MongoDB could not be reached, or the connection was lost.", fix, private=message)
    if "No default database" in message:
        return CronloadError("The MongoDB URL names no database.", "Add /NAME after its host, or pass database=.")
    if isinstance(error, errors.ConfigurationError | ValueError):
        fix = "Write it as mongodb://USER:PASSWORD@HOST/NAME or mongodb+srv://..., with @ in a password as %40."
        return CronloadError("The MongoDB URL cannot be used.", fix)
    if code in (18, 8000):
        return CronloadError("MongoDB refused the user name or password.", "Check both, and the URL's authSource.")
    if code == 13:
        return CronloadError("The MongoDB user may not read this collection.", "Give it the role `read`.")
    what = f"MongoDB reported an error ({f'code {code}' if code else type(error).__name__})."
    return CronloadError(what, "Check filter=, and run this on your own machine to see the message.", private=message)
