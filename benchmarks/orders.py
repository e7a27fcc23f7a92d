"""The seeded table that most cases move: orders, in ten columns."""

import random
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa

from benchmarks.harness import Bench

COLUMNS = """id bigint, customer_id bigint, name text, email text, country text, status text, quantity bigint,
    amount numeric(12,2), ordered_on date, updated_at timestamptz"""
REPLACE = 'load(destinations.Database("orders", mode="replace"))'
# The same on every side, whatever types a peer chose.
SUMMARY = "select count(*), sum(id), sum(quantity), sum(round(amount::numeric, 2)), sum(length(name)) from {}"


def _lines(count: int, template: str, changed: float):
    chance, change, start = random.Random(1), random.Random(2), datetime(2026, 1, 1)
    syllables = ["an", "bel", "cor", "da", "el", "fin", "gu", "ha", "io", "jo", "ka", "lu", "mi", "no", "ra", "su"]
    names = ["".join(chance.choices(syllables, k=3)).title() for _ in range(4000)]
    for number in range(1, count + 1):
        first, last = chance.choices(names, k=2)
        at = start + timedelta(seconds=chance.randrange(30_000_000))
        yield template % (
            number,
            chance.randrange(1, 200_000),
            f"{first} {last}",
            f"{first.lower()}{chance.randrange(100)}@example.com",
            chance.choice(["NO", "DE", "US", "BR", "IN", "JP"]),
            chance.choice(["paid"] * 8 + ["open", "refunded"]),
            chance.randrange(1, 20) + (change.random() < changed),
            chance.randrange(100, 500_000) / 100,
            at.date(),
            at.isoformat(),
        )


def file(bench: Bench, kind: str, count: int, changed: float = 0) -> Path:
    """A "csv" or "jsonl" file, in which the share `changed` of the rows has another quantity."""
    names = [column.split()[0] for column in COLUMNS.replace("12,2", "").split(",")]
    specs = ["%d", "%d", '"%s"', '"%s"', '"%s"', '"%s"', "%d", "%.2f", '"%s"', '"%sZ"']

    def make(path: Path) -> None:
        with path.open("w") as out:
            if kind == "csv":
                out.write(",".join(names) + "\n")
                template = ",".join(specs).replace('"', "")
            else:
                template = "{" + ", ".join(f'"{n}": {spec}' for n, spec in zip(names, specs, strict=True)) + "}"
            out.writelines(_lines(count, template + "\n", changed))

    return bench.input(f"orders-{count}-{changed}.{kind}", make)


def table(bench: Bench, count: int) -> pa.Table:
    import pyarrow.csv

    options = pyarrow.csv.ConvertOptions(column_types={"amount": pa.decimal128(12, 2)})
    return pyarrow.csv.read_csv(file(bench, "csv", count), convert_options=options)


def parquet(bench: Bench, count: int) -> Path:
    import pyarrow.parquet as pq

    return bench.input(f"orders-{count}.parquet", lambda path: pq.write_table(table(bench, count), path, 100_000))


def for_pathway(bench: Bench, count: int) -> Path:
    """The CSV with `id` renamed, since Pathway keeps that name for itself."""
    plain = file(bench, "csv", count)
    return bench.input(f"orders-{count}-order_id.csv", lambda path: path.write_bytes(b"order_" + plain.read_bytes()))
