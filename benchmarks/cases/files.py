"""Files into PostgreSQL."""

import json
import random
from itertools import islice

from benchmarks import orders
from benchmarks.harness import DLT, Bench, Side, case

PAID = """.filter("status = 'paid'").drop("email")"""
COUNT = "select count(*), sum(id::bigint) from {}"


def _ours(bench: Bench, path: object, verbs="", summary=orders.SUMMARY, filled=False, **options) -> Side:
    options |= bench.into_postgres(summary.format("orders"), filled=filled)
    body = f'pipeline.extract("orders", sources.Files("{path}")){verbs}.{orders.REPLACE}'
    copy = () if verbs else [path, options["env"]["DATABASE_URL"], "--table", "orders", "--mode", "replace"]
    return bench.ours(body, copy=copy, **options)


def _dlt(bench: Bench, path: object, kind: str, *paid: str, summary=orders.SUMMARY, filled=False) -> Side:
    name, packages = (
        ("dlt-readers", (*DLT, "fastavro", "python-calamine")) if kind in ("avro", "xlsx") else ("dlt", DLT)
    )
    options = bench.into_postgres(summary.format("orders"), filled=filled)
    return bench.peer(name, packages, "dlt_files.py", path, kind, *paid, **options)


def _floor(bench: Bench, path: object, kind: str, *paid: str, filled=False) -> Side:
    options = bench.into_postgres(orders.SUMMARY.format("orders"), filled=filled)
    packages = ["pyarrow", "pgpq", "psycopg2-binary"]
    return bench.peer("COPY, a floor", packages, "copy_floor.py", path, kind, *paid, **options)


def _peers(*job, **options) -> list[Side]:
    return [_dlt(*job, **options), _floor(*job, **options)]


def _orders(bench: Bench, kind: str) -> None:
    count = bench.rows(1_000_000)
    path, title = orders.file(bench, kind, count), f"{count:,} rows of {kind}"
    bench.race(f"{title}, filter and drop", _ours(bench, path, PAID), *_peers(bench, path, kind, "paid"), target=2)
    bench.race(f"{title}, whole", _ours(bench, path), *_peers(bench, path, kind), target=2)


@case
def csv(bench: Bench) -> None:
    _orders(bench, "csv")


@case
def jsonl(bench: Bench) -> None:
    _orders(bench, "jsonl")


@case
def filled_table(bench: Bench) -> None:
    for kind in ("csv", "jsonl"):
        path = orders.file(bench, kind, count := bench.rows(1_000_000))
        sides = _ours(bench, path, PAID, filled=True, scripts=False), *_peers(bench, path, kind, "paid", filled=True)
        for side in sides:
            side.run()
        bench.race(f"{count:,} rows of {kind}, filter and drop, replacing a filled table", *sides)


def _avro(bench, count, path):
    import fastavro

    table = orders.table(bench, count)
    types = {
        **{field.name: "long" if field.type == "int64" else "string" for field in table.schema},
        "amount": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
        "ordered_on": {"type": "int", "logicalType": "date"},
        "updated_at": {"type": "long", "logicalType": "timestamp-micros"},
    }
    schema = {"type": "record", "name": "order", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    with path.open("wb") as file:
        fastavro.writer(file, schema, (row for batch in table.to_batches() for row in batch.to_pylist()), "deflate")


def _xlsx(bench, count, path):
    import openpyxl

    book, table = openpyxl.Workbook(write_only=True), orders.table(bench, count)
    sheet = book.create_sheet()
    sheet.append(table.schema.names)
    for row in table.to_pylist():
        sheet.append(list((row | {"updated_at": row["updated_at"].replace(tzinfo=None)}).values()))
    book.save(path)


def _wide(bench, count, path):
    chance = random.Random(1)
    with path.open("w") as out:
        print("id", *(f"c{n}" for n in range(299)), sep=",", file=out)
        for number in range(count):
            values = chance.choices(range(10**5), k=299)
            print(number, *((v, v / 100, f"w{v}")[n % 3] for n, v in enumerate(values)), sep=",", file=out)


def _long_text(bench, count, path):
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(5000)] + ['""a"",'] * 50
    with path.open("w") as out:
        print("id,body", file=out)
        out.writelines(f'{number},"{" ".join(chance.choices(words, k=800))}"\n' for number in range(count))


def _deep(bench, count, path):
    chance = random.Random(1)
    with path.open("w") as out:
        for number in range(count):
            row = {}
            for level in range(8):
                row = {"n": chance.randrange(1000), "word": f"w{chance.randrange(1000)}"} | (
                    {"inner": row} if level else {}
                )
            print(json.dumps({"id": number} | row), file=out)


def _sparse(bench, count, path):
    chance = random.Random(1)
    with path.open("w") as out:
        for number in range(count):
            fields = {f"f{n}": f"w{number}" if n % 2 else number for n in chance.sample(range(200), 8)}
            print(json.dumps({"id": number} | fields), file=out)


def _small_files(bench, count, path):
    path.mkdir()
    with orders.file(bench, "csv", 20 * count).open() as lines:
        header = next(lines)
        for number in range(count):
            (path / f"{number}.csv").write_text(header + "".join(islice(lines, 20)))


def _shape(bench: Bench, what: str, count: int, ending: str, make, reader: str = "") -> None:
    """`what` is counted, and `reader` is dlt's, if the ending does not name it."""
    path = bench.input(f"{what.replace(' ', '-')}-{count}.{ending}", lambda path: make(bench, count, path))
    path = path / "*.csv" if path.is_dir() else path
    ours = _ours(bench, path, summary=COUNT, extras={"avro": "avro", "xlsx": "excel"}.get(ending, ""))
    bench.race(f"{count:,} {what}", ours, _dlt(bench, path, reader or ending, summary=COUNT), target=2)


@case
def parquet(bench: Bench) -> None:
    path = orders.parquet(bench, count := bench.rows(1_000_000))
    bench.race(f"{count:,} rows of Parquet", _ours(bench, path), *_peers(bench, path, "parquet"), target=2)


@case
def avro(bench: Bench) -> None:
    _shape(bench, "rows of Avro", bench.rows(1_000_000), "avro", _avro)


@case
def excel(bench: Bench) -> None:
    _shape(bench, "rows of Excel", min(bench.rows(100_000), 1_000_000), "xlsx", _xlsx)


@case
def file_shapes(bench: Bench) -> None:
    """`--rows` counts orders, and each shape grows in step with it, from 100 rows."""

    def rows(for_a_million: int) -> int:
        return max(100, bench.rows(1_000_000) * for_a_million // 1_000_000)

    _shape(bench, "rows of 300 columns", rows(50_000), "csv", _wide)
    _shape(bench, "rows of long text", rows(20_000), "csv", _long_text)
    _shape(bench, "rows of deep JSON", rows(200_000), "jsonl", _deep, "nested")
    _shape(bench, "rows of sparse JSON", rows(200_000), "jsonl", _sparse)
    _shape(bench, "small files", rows(100_000) // 20, "files", _small_files, "csv")
