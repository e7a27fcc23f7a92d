import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import bson
import pytest

from cronload.core.errors import CronloadError, Transient
from cronload.sources import mongo
from cronload.sources.mongo import Mongo
from tests.sources.polling import Poller, backfill, examples
from tests.support.mongo import PASSWORD, mongo_server
from tests.support.servers import free_port

pytestmark = pytest.mark.slow
NOON = datetime(2020, 1, 9, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def server():
    with mongo_server() as found:
        yield found


def test_values_arrive_exact(server):
    url, db = server.new_database()
    cases = {
        "_id": (bson.ObjectId("a" * 24), "text", "a" * 24),
        "long": (bson.Int64(2**53 + 1), "integer", 2**53 + 1),
        "price": (bson.Decimal128("1234567890.0123456789"), "decimal(10)", Decimal("1234567890.0123456789")),
        "nan": (bson.Decimal128("NaN"), "null", None),
        "at": (NOON, "timestamptz", NOON),
        "never": (bson.DatetimeMS(2**62), "null", None),
        "uuid": (uuid.UUID(int=7), "uuid", uuid.UUID(int=7)),
        "raw": (bson.Binary(b"\0\xff", 128), "binary", b"\0\xff"),
        "like": (bson.Regex("^a", "i"), "text", "/^a/i"),
        "list": ([bson.ObjectId("b" * 24), {"at": NOON}], "json", ["b" * 24, {"at": "2020-01-09T12:00:00Z"}]),
    }
    db.c.insert_one({name: case[0] for name, case in cases.items()} | {"owner": {"ref": bson.DBRef("users", 1)}})
    poller = Poller(Mongo("c", url=url))
    (row,) = poller.read()
    assert {name: (poller.types[name], row[name]) for name in cases} == {n: case[1:] for n, case in cases.items()}
    assert (row["owner__ref__$id"], list(poller.notes.counted.values())) == (1, [1, 1])


def test_a_cursor_of_dates_and_text_with_a_filter(server, monkeypatch):
    url, db = server.new_database()
    db.c.insert_many([{"_id": 1, "m": {"t": NOON - timedelta(5)}}, {"_id": 2, "m": {"t": NOON}}, {"_id": 3}])
    poller = Poller(Mongo("c", url=url, cursor="m.t", filter={"_id": {"$ne": 9}}))
    assert (poller.ids("_id"), poller.traits.key) == ([1, 2, 3], ("_id",))
    late = [NOON - timedelta(minutes=5), "2020-01-09T01:00:00-11:00", None, NOON - timedelta(minutes=6), "2019-01-01"]
    db.c.insert_many([{"_id": n, "m": {"t": t}} for n, t in enumerate([*late, NOON], 4)])
    assert poller.ids("_id") == [2, 3, 4, 5, 6]
    assert poller.ids("_id", run=backfill(NOON - timedelta(5), NOON - timedelta(minutes=5))) == [1, 7]
    monkeypatch.setattr("cronload.sources.cursor.Scan.keep", lambda _, page: page)
    poller.state = {"format": 1, "mark": NOON.isoformat()}
    assert poller.ids("_id") == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("cursor", ["_id", "t", "n"])
@pytest.mark.parametrize("small", [1, 2**20], ids=["as Arrow", "as dicts"])
def test_parts_and_later_runs(server, monkeypatch, cursor, small):
    monkeypatch.setattr(mongo, "_BATCH", 5)
    monkeypatch.setattr(mongo, "_SMALL_BYTES", small)
    url, db = server.new_database()

    def insert(hours):
        times = [NOON + timedelta(hours=n) for n in hours]
        db.c.insert_many(
            {"_id": bson.ObjectId.from_datetime(t), "t": t, "n": n} for n, t in zip(hours, times, strict=True)
        )

    insert([n * 7 % 20 for n in range(20)])
    poller = Poller(Mongo("c", url=url, cursor=cursor))
    ids, runs = poller.ids_in_parts("n")
    assert (ids, runs > 3) == (set(range(20)), True)
    insert([20])
    assert poller.ids("n") == [19, 20]


def test_mistakes_are_named(server):
    url, db = server.new_database()
    db.c.insert_one({})
    for source, message in [
        (Mongo("cc", url=url), "no collection 'cc'"),
        (Mongo("c", url=server.url()), "names no database"),
        (Mongo("c", url=url.replace(PASSWORD, "wrong")), "user name or password"),
        (Mongo("c", url=url.replace(PASSWORD, "a@b")), "%40"),
        (Mongo("c", url=url, filter={"$nope": 1}), "filter="),
    ]:
        with pytest.raises(CronloadError, match=message):
            Poller(source).read()
    with pytest.raises(Transient, match="could not be reached"):
        Mongo("c", url=f"mongodb://127.0.0.1:{free_port()}/d?serverSelectionTimeoutMS=50").probe()


def test_the_documented_pipeline(server, pg_project):
    url, db = server.new_database()
    db.orders.insert_many([{"status": "paid", "updatedAt": NOON, "total": n} for n in (1, 2)])
    pg_project.pipeline(next(code for code in examples("database-sources.md") if "Mongo" in code))
    pg_project.run(MONGO_URL=url)
    db.orders.update_one({"total": 2}, {"$set": {"total": 2.5, "updatedAt": NOON + timedelta(1)}})
    pg_project.run(MONGO_URL=url)
    assert pg_project.query("select total from orders order by 1") == [(1,), (2.5,)]


def test_appending_by_object_id_repeats_nothing(server, pg_project):
    url, db = server.new_database()
    pg_project.pipeline("""
        rows = pipeline.extract("c", sources.Mongo("c", url=secret("MONGO_URL"), cursor="_id"))
        rows.load(destinations.Database("c", mode="append"))""")
    for n in range(2):
        db.c.insert_one({"n": n})
        pg_project.run(MONGO_URL=url)
    assert pg_project.query("select n from c order by 1") == [(0,), (1,)]
