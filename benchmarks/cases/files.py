"""Files into PostgreSQL."""

import json
import random
import shutil
from dataclasses import replace
from itertools import islice

from benchmarks import orders
from benchmarks.harness import DLT, Bench, Side, case
from tests.support.servers import query

PAID = """.filter("status = 'paid'").drop("email")"""
COUNT = "select count(*), sum(id) from {}"


def _into(side: Side, url: str, summary: str, filled: bool) -> Side:
    def empty() -> None:
        query(url, "drop schema if exists cronload, public cascade; create schema public")
        shutil.rmtree(side.folder / ".dlt", ignore_errors=True)

    def loaded() -> list[int]:
        return [round(100 * value) for value in query(url, summary.format("orders"))[0]]

    return replace(side, before=lambda: (filled or empty(), query(url, "checkpoint")), loaded=loaded)


def _ours(bench: Bench, path: object, verbs="", summary=orders.SUMMARY, filled=False, copy=False, **options) -> Side:
    url = bench.postgres.new_database()
    load = 'load(destinations.Database("orders", mode="replace"))'
    body = f'pipeline.extract("orders", sources.Files("{path}")){verbs}.{load}'
    side = bench.ours(body, env={"DATABASE_URL": url}, **options)
    if copy:
        command = [*side.commands[0][:-1], "copy", path, url, "--table", "orders", "--mode", "replace"]
        side = replace(side, name="cronload copy", commands=[command])
    return _into(side, url, summary, filled)


def _dlt(bench: Bench, path: object, kind: str, *paid: str, summary=orders.SUMMARY, filled=False) -> Side:
    url = bench.postgres.new_database()
    name, packages = ("dlt", DLT)
    if kind in ("avro", "xlsx"):
        name, packages = "dlt-readers", (*DLT, "fastavro", "python-calamine")
    return _into(bench.peer(name, packages, "dlt_files.py", path, kind, url, *paid), url, summary, filled)


def _orders(bench: Bench, kind: str) -> None:
    count = bench.rows(1_000_000)
    path = orders.file(bench, kind, count)
    title = f"{count:,} rows of {kind}"
    sides = _ours(bench, path, PAID), _ours(bench, path, PAID, scripts=True), _dlt(bench, path, kind, "paid")
    bench.race(f"{title}, filter and drop, into an empty table", *sides, target=2)
    sides = _ours(bench, path, PAID, filled=True), _dlt(bench, path, kind, "paid", filled=True)
    bench.race(f"{title}, filter and drop, into a filled table", *sides)
    bench.race(f"{title}, copied whole", _ours(bench, path, copy=True), _dlt(bench, path, kind), target=2)


@case
def csv(bench: Bench) -> None:
    _orders(bench, "csv")


@case
def jsonl(bench: Bench) -> None:
    _orders(bench, "jsonl")


@case
def ten_million(bench: Bench) -> None:
    for kind in ("csv", "jsonl"):
        (short, little), (long, much) = (
            bench.race(f"{count:,} rows of {kind}", _ours(bench, orders.file(bench, kind, count), PAID))["cronload"]
            for count in (bench.rows(1_000_000), bench.rows(10_000_000))
        )
        print(f"  Ten times the rows take {long / short:.1f}x the time (target 10x)", end=" ")
        print(f"and {much / little:.2f}x the memory (target 1.25x, and under 400 MB).")


def _parquet(bench, count, path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(orders.table(bench, count), path)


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


SHAPES = [  # what is counted, how many, the file's ending, dlt's reader, and what makes it
    ("rows of CSV", 100, "csv", "csv", lambda bench, count, path: shutil.copy(orders.file(bench, "csv", count), path)),
    ("rows of Parquet", 1_000_000, "parquet", "parquet", _parquet),
    ("rows of Avro", 300_000, "avro", "avro", _avro),
    ("rows of Excel", 100_000, "xlsx", "xlsx", _xlsx),
    ("rows of 300 columns", 50_000, "csv", "csv", _wide),
    ("rows of long text", 20_000, "csv", "csv", _long_text),
    ("rows of deep JSON", 200_000, "jsonl", "nested", _deep),
    ("rows of sparse JSON", 200_000, "jsonl", "jsonl", _sparse),
    ("small files", 5000, "files", "csv", _small_files),
]


@case
def file_shapes(bench: Bench) -> None:
    for what, full, ending, reader, make in SHAPES:
        count = bench.rows(full)
        name = f"{what.replace(' ', '-')}-{count}.{ending}"
        path = bench.input(name, lambda path, make=make, count=count: make(bench, count, path))
        path = path / "*.csv" if path.is_dir() else path
        ours = _ours(bench, path, summary=COUNT, extras={"avro": "avro", "xlsx": "excel"}.get(ending, ""))
        bench.race(f"{count:,} {what}", ours, _dlt(bench, path, reader, summary=COUNT), target=2)
