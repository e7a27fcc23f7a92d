"""Each verb from Parquet to Parquet, beside a floor, which is one bare DuckDB query or pyarrow loop, and beside dlt.

The first race has no verb, so it shows what the others pay for starting up, staging and committing.
"""

import duckdb

from benchmarks import orders
from benchmarks.harness import DLT, Bench, Side, case

KEY = "benchmark key of 32 characters.."
_INNER, _OUTER = (bytes(byte ^ pad for byte in KEY.encode().ljust(64, b"\0")).hex() for pad in (0x36, 0x5C))
_HMAC = f"sha256(unhex('{_OUTER}') || unhex(sha256(unhex('{_INNER}') || encode(email))))"
_TOTALS = "select *, amount * quantity as total from this"
_SORTED = "select * from this order by name, id"
_NO_BREACH = "select count(*) = count(distinct id) and min(amount) >= 0 from this"

SQL = {
    "no verb": ("rows", "from this"),
    "filter": ("rows.filter(\"status = 'paid'\")", "from this where status = 'paid'"),
    "select": ("rows.select('id', 'amount')", "select id, amount from this"),
    "drop": ("rows.drop('email')", "select * exclude (email) from this"),
    "rename": ("rows.rename(name='who')", "select * rename (name as who) from this"),
    "cast": ("rows.cast(amount='float')", "select * replace (amount::double as amount) from this"),
    "sql": (f"rows.sql({_TOTALS!r})", _TOTALS),
    "sql, sorting": (f"rows.sql({_SORTED!r})", _SORTED),
    "join": (
        "rows.join(rows.select('id', 'name').rename(id='customer_id', name='customer'), 'customer_id')",
        "from this join (select id as customer_id, name as customer from this) using (customer_id)",
    ),
    "aggregate": (
        "rows.aggregate('customer_id', total='sum(amount)')",
        "select customer_id, sum(amount) as total from this group by 1",
    ),
    "union": (
        "pipeline.union([rows, rows.drop('email')])",
        "from this union all by name select * exclude email from this",
    ),
    "mask": ("rows.mask('email', 'hash')", f"select * replace ({_HMAC} as email) from this"),
    "scrub_emails": (
        "rows.scrub_emails()",
        r"select regexp_replace(columns('^(name|email|country|status)$'), '[\w.+-]+@[\w.-]+', '[email]', 'g'),"
        " * exclude (name, email, country, status) from this",
    ),
    "check": ("rows.check('amount >= 0', unique='id')", f"from this where ({_NO_BREACH})"),
}
PYTHON = {
    "map": "lambda row: row | {'score': row['quantity'] * 2}",
    "map_batches": "lambda batch: batch.append_column('score', pc.multiply(batch['quantity'], 2))",
    "map_frame": "lambda frame: frame.assign(score=frame['quantity'] * 2)",
}


def summarised(side: Side) -> Side:
    """The row count and a sum of hashes for each column, whatever the order of rows and columns."""

    def summary() -> dict:
        files = [str(path) for path in side.folder.rglob("*.parquet") if ".dlt" not in path.parts]
        if not files:  # dlt writes none for a result with no rows
            return {}
        result = duckdb.sql(f"select count(*), sum(hash(columns(*)::text)) from read_parquet({files})")
        return {name: total for name, total in zip(result.columns, result.fetchall()[0], strict=True) if total}

    side.before = lambda: [path.unlink() for path in side.folder.rglob("*.parquet")]
    side.loaded = summary
    return side


@case
def verbs(bench: Bench) -> None:
    count = bench.rows(1_000_000)
    source = orders.parquet(bench, count)

    def race(verb: str, table: str, *others: Side, extras: str = "") -> None:
        pipeline = f"""
            rows = pipeline.extract("orders", sources.Files("{source}"))
            {table}.load(destinations.Files("out.parquet", mode="replace"))
        """
        ours = bench.ours(pipeline, extras=extras, env={"MASK_KEY": KEY})
        bench.race(f"{verb}, on {count:,} rows", *map(summarised, (ours, *others)))

    pinned = f"duckdb=={duckdb.__version__}"
    for verb, (table, query) in SQL.items():
        floor = bench.peer("DuckDB, a floor", [pinned], "verbs_duckdb.py", source, query)
        race(verb, table, floor, bench.peer("dlt+DuckDB", (*DLT, pinned), "verbs_dlt.py", source, query))
    for verb, function in PYTHON.items():
        floor = bench.peer(
            "pandas and pyarrow, a floor", ["pyarrow", "pandas"], "verbs_python.py", source, verb, function
        )
        table = f"import pyarrow.compute as pc; rows.{verb}({function})"
        race(verb, table, floor, extras="pandas" * (verb == "map_frame"))
