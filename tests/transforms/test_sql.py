import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.columns.arrow import rows_of
from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError
from cronload.transforms import duck, join
from tests.support.parts import rows
from tests.transforms.table import Table, a_context, declared, table, typed

ID = "0a1b2c3d-0000-4000-8000-00000000000f"
LONG = "1" + "0" * 60
ORDERS = [
    {"id": 1, "country": "NO", "amount": Decimal("19.99")},
    {"id": 2, "country": "DE", "amount": Decimal("0.29")},
    {"id": 3, "country": "NO", "amount": None},
]


def tagged():
    return typed(
        j=("json", ['{"k":[1.10]}']), u=("uuid", [ID]), i=("interval", ["P1DT2.5S"]), n=("number", [LONG + "1"])
    )


def test_filter_keeps_true_rows_and_binds_parameters():
    orders = table(*ORDERS)
    assert orders.filter("amount > $least -- it's dear", params={"least": 0.29}).values("id") == [1]
    assert orders.filter("country = $c", params={"c": "x' or '1' = '1"}).dicts() == []
    assert orders.filter("id = $day", params=lambda run: {"day": run.scheduled_for.day}).values("id") == [2]
    assert orders.filter("amount = (select max(amount) from this)").values("id") == [1]
    assert orders.filter("true").values("id") == [1, 2, 3]


@pytest.mark.parametrize("condition", ["x = 'a'", "x > 1", "x like 'a%'", "x > date '2030-01-01'", "x"])
def test_a_column_with_no_type_yet_works_in_a_filter(condition):
    assert table({"id": 1, "x": None}).filter(condition).dicts() == []
    assert table({"id": 1, "x": None}).filter(f"({condition}) or x is null").kinds() == {"id": "integer", "x": "null"}


def test_columns_with_no_type_yet_are_lent_one_where_a_function_needs_it():
    kept = table({"x": None, "y": None}).filter("year(x) = 1 or y[1] = 'a' or abs(y::int) > 1 or x is null")
    assert (kept.kinds(), len(kept.dicts())) == ({"x": "null", "y": "null"}, 1)


@pytest.mark.parametrize(
    "condition",
    [
        '"Unit Price" = 2',
        "unit_price = 2",
        "owner.userName = 'b'",
        "this.owner.user_name = 'b'",
        "owner__user_name = 'b'",
    ],
)
def test_sql_spells_a_column_as_the_source_or_the_destination_does(condition):
    given = table({"Unit Price": 1, "owner": {"userName": "a"}}, {"Unit Price": 2, "owner": {"userName": "b"}})
    expected = [{"Unit Price": 2, "owner__userName": "b"}]
    assert given.filter(condition).dicts() == given.sql(f"select * from this where {condition};").dicts() == expected


def test_sql_tells_apart_names_that_differ_in_case():
    given = table({"a": 1, "A": 2}, {"a": 2, "A": 1})
    assert given.filter("A = 2 and a = 1").dicts() == given.sql('from this where "A" = 2').dicts() == [{"a": 1, "A": 2}]
    assert given.sql("select A, a * 10 as b from this").dicts()[0] == {"A": 2, "b": 10}


def test_tags_survive_sql():
    given = tagged()
    for result in (given.filter("true"), given.sql("from this"), given.join(given, "u").select("j", "u", "i", "n")):
        assert (result.kinds(), result.dicts()) == (given.kinds(), given.dicts())
    renamed = given.sql("select j as a, u as b, i as c, n as d from this")
    assert list(renamed.kinds().values()) == ["json", "uuid", "interval", "number"]
    assert renamed.dicts() == [
        {"a": {"k": [Decimal("1.10")]}, "b": uuid.UUID(ID), "c": "P0M1DT2.5S", "d": int(LONG + "1")}
    ]


def test_tagged_columns_act_as_their_types():
    assert len(tagged().filter(f"j.k[0]::double > 1 and u = '{ID.upper()}' and i > interval 24 hour").dicts()) == 1
    spans = typed(i=("interval", ["-P1D", "PT-0.5S", "P1Y2M3DT4H5M6S", None])).sql("select i as x from this")
    assert spans.values("x") == ["P0M-1DT0S", "P0M0DT-0.5S", "P14M3DT14706S", None]
    assert typed(n=("number", ["9", "10.5"])).filter("n > 9").values("n") == [Decimal("10.5")]
    huge = typed(n=("number", [LONG, "9", None]))
    assert huge.sql("from this order by n").values("n") == [9, int(LONG), None]
    with pytest.raises(CronloadError, match="digits"):
        huge.sql("select n + 1 from this")


@pytest.mark.parametrize(
    ("expression", "kind", "value"),
    [
        ("price / 100", "decimal(16)", Decimal("0.0029")),
        ("round(price / 2, 2)", "decimal(2)", Decimal("0.15")),
        ("price / 2 / 5", "decimal(16)", Decimal("0.029")),
        ("big / 1.0", "decimal(16)", 2**53 + 1),
        ("price * 1e-2", "decimal(4)", Decimal("0.0029")),
        ("price * $rate", "decimal(3)", Decimal("0.319")),
        ("big = 9007199254740992e0", "boolean", False),
        ("1 / 4", "float", 0.25),
        ("price / 2::double", "float", 0.145),
        ("0.1::float", "float", 0.1),
        ("[price]", "json", [Decimal("0.29")]),
        ("'2030-01-01 02:00+02'::timestamptz", "timestamptz", datetime(2030, 1, 1, tzinfo=UTC)),
        ("'2030-01-01 23:00Z'::timestamptz::date", "date", date(2030, 1, 1)),
        ("null", "null", None),
    ],
)
def test_values_come_out_exact(expression, kind, value):
    given = table({"price": Decimal("0.29"), "big": 2**53 + 1})
    result = given.sql(f"select {expression} as x from this", params={"rate": 1.1})
    assert (result.kinds(), result.values("x")) == ({"x": kind}, [value])


def test_a_division_can_be_grouped_by():
    halves = table(*ORDERS).sql("select amount / 2 as h, count(*) as n from this group by amount / 2 order by h")
    assert halves.values("h") == [Decimal("0.145"), Decimal("9.995"), None]


def test_a_struct_becomes_columns():
    assert table({"a": 1}).sql("select {'x': a, 'y': [a]} as s from this").dicts() == [{"s__x": 1, "s__y": [1]}]


def test_chained_verbs_are_one_query_with_parameters_of_their_own():
    orders = table(*ORDERS).filter("id >= $n", params={"n": 1}).sql("from this where id <= $n", params={"n": 2})
    result = orders.join(table({"country": "NO", "vat": 25}), "country").aggregate("vat", total="sum(amount)")
    assert [scan.count for scan in result.rows.plan.scans.values()] == [3, 1]
    assert result.dicts() == [{"vat": 25, "total": Decimal("19.99")}]


def test_a_query_can_read_from_another_through_a_verb_that_is_not_sql():
    many = Table(rows_of(pa.table({"n": range(300_000)})))
    chain = many.sql("select n, n % 7 as m from this").rename(m="k").filter("k > 0").drop("n").aggregate(n="count(*)")
    assert chain.dicts() == [{"n": 257_142}]


def test_other_tables_are_passed_by_keyword():
    names = table({"code": "NO", "name": "Norway"})
    result = table(*ORDERS).sql(
        "with c as (from names) select id, c.name from this join c on code = country", names=names
    )
    assert sorted(result.values("id")) == [1, 3]
    assert table(*ORDERS).sql("select id from this where not exists (from none)", none=table()).values("id") == [
        1,
        2,
        3,
    ]


def test_row_wise_verbs_keep_order_and_read_little_ahead():
    made, text = [], pa.array(["x" * 100] * 20_000)

    def read(names):
        for start in range(0, 2_000_000, 20_000):
            made.append(start)
            yield pa.record_batch({"n": pa.arange(start, start + 20_000), "s": text}).select(list(names))

    given = Table(Rows(pa.schema({"n": pa.int64(), "s": pa.string()}), read))
    for result in (given.filter("n % 2 = 0"), given.sql("from this where n % 2 = 0")):
        made.clear()
        done = 0
        for batch in result.rows:
            assert batch["n"].equals(pa.arange(done, done + 2 * len(batch), 2))
            done += 2 * len(batch)
            assert made[-1] - done < 800_000
        assert done == 2_000_000


def test_a_filter_on_few_columns_of_a_wide_table_holds_little_of_it():
    wide = pa.table({"n": [1] * 1000, "s": ["x" * 4000] * 1000})
    kept, before = Table(rows(*[wide] * 25)).filter("n = 1").rows, pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in kept.read(["n"])) - before < 50 * 2**20


@pytest.mark.slow
def test_a_query_that_cannot_spill_gets_more_memory_unless_the_user_set_the_limit(monkeypatch):
    verb, given = declared.sql("select len(list(range + a)) as n from this, range(3000000)"), table({"a": 1}).rows
    monkeypatch.setattr(duck, "_MEMORY", "20MB")
    monkeypatch.setattr(duck, "_shared", {})
    context = a_context()
    assert Table(verb.apply([given], context)).dicts() == [{"n": 3_000_000}]
    assert "ran again with 1GB" in context.notes.lines()[0]
    monkeypatch.setenv("CRONLOAD_MEMORY", "20MB")
    monkeypatch.setattr(duck, "_shared", {})
    with pytest.raises(CronloadError, match="Set CRONLOAD_MEMORY to more"):
        list(verb.apply([given], a_context()))


@pytest.mark.slow
def test_a_sort_larger_than_memory_spills(monkeypatch):
    monkeypatch.setenv("CRONLOAD_MEMORY", "80MB")
    monkeypatch.setattr(duck, "_shared", {})
    context = a_context()
    verb = declared.sql("select md5(range::varchar) as h from this, range(3000000) order by h")
    batches = iter(verb.apply([table({"a": 1}).rows], context))
    count = len(next(batches))
    assert list((context.folder / "spill").iterdir())
    assert count + sum(map(len, batches)) == 3_000_000


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select secrt from this", "no column 'secrt'. Did you mean 'secret'?"),
        ("select this.secrt from this", "no column 'secrt'. Did you mean 'secret'?"),
        ("select * exclude (zzz) from this", "no column 'zzz'"),
        ("select secret + 1 from this", "No function matches"),
        ("select columns('ann.examplx') from this", "No matching columns"),
        ("select uper(secret) from this", 'Did you mean "upper"?'),
        ("selec 1", "not valid"),
        ("drop table this", "one SELECT"),
        ("select 1; select 2", "one SELECT"),
        ("select secret, secret from this", "two columns called 'secret'"),
        ("select secret::int from this", "cannot convert. Use try_cast"),
        ("select error(secret) from this", "cannot work with"),
        ("select strptime(secret, '%Y') from this", "cannot work with"),
        ("select 1.5 / (length(secret) - 6) from this", "division by zero"),
        ("select ['nan'::double] from this", "NaN"),
        ("select * from this, read_csv('pyproject.toml')", "disabled"),
    ],
)
def test_errors_quote_no_value_and_no_key(sql, message):
    with pytest.raises(CronloadError) as raised:
        table({"secret": "marker", "ann@example.com": 1}).sql(sql).dicts()
    assert message in str(raised.value)
    assert "marker" not in str(raised.value)
    assert "ann@" not in str(raised.value)


def test_an_error_from_under_a_query_arrives_as_it_was():
    with pytest.raises(CronloadError, match="Column 'n', row 1: text of 1 character"):
        table({"n": "x"}).cast(n="integer").aggregate(total="sum(n)").dicts()


@pytest.mark.parametrize(
    ("sql", "row_wise", "drops"),
    [
        ("select a + 1 as b, upper(c) from this order by a", True, False),
        ("with t as (from this where a > 1) select * from (from t)", True, True),
        ("select unnest(a) from this", True, True),
        ("select * from this, unnest(a) where b in (select 1)", True, True),
        ("select count(*) from this", False, True),
        ("select geomean(a) from this", False, True),
        ("select json_group_array(a) from this", False, True),
        ("select a from this group by all", False, True),
        ("select distinct a from this", False, True),
        ("select lag(a) over () from this", False, True),
        ("from this limit 1", False, True),
        ("from this using sample 5", False, True),
        ("from this union from (values (1))", False, True),
        ("from this a join this b using (id)", False, True),
        ("with t as (from this) from t a, t b", False, True),
        ("from this join other using (id)", False, True),
        ("from (values (1)) v(id) left join this using (id)", False, True),
        ("from this pivot (sum(a) for b in (1, 2))", False, True),
        ("select 1 where exists (from this)", False, True),
    ],
)
def test_which_queries_are_row_wise(sql, row_wise, drops):
    assert (declared.sql(sql).is_row_wise(), declared.sql(sql).drops_rows()) == (row_wise, drops)


def test_which_filters_are_row_wise():
    assert declared.filter("note = 'from this' and a in (select 1)").is_row_wise()
    assert not declared.filter("a > (select avg(a) from THIS)").is_row_wise()


def test_aggregate():
    groups = table(*ORDERS).aggregate("Country", n="count(*)", total="sum(amount)").sql("from this order by country")
    assert groups.dicts() == [
        {"country": "DE", "n": 1, "total": Decimal("0.29")},
        {"country": "NO", "n": 2, "total": Decimal("19.99")},
    ]
    assert declared.aggregate("a", n="count(*)").columns(["A", "b"]) == ["A", "n"]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("inner", [(2, "b", "x")]),
        ("left", [(1, "a", None), (2, "b", "x"), (None, "c", None)]),
        ("right", [(2, "b", "x"), (3, None, "y"), (None, None, "z")]),
        ("full", [(1, "a", None), (2, "b", "x"), (3, None, "y"), (None, "c", None), (None, None, "z")]),
        ("semi", [(2, "b")]),
        ("anti", [(1, "a"), (None, "c")]),
    ],
)
def test_join(how, expected):
    left = table({"id": 1, "v": "a"}, {"id": 2, "v": "b"}, {"id": None, "v": "c"})
    right = table({"key": 2, "V": "x"}, {"key": 3, "V": "y"}, {"key": None, "V": "z"})
    joined = left.join(right, {"id": "key"}, how=how)
    assert list(joined.kinds()) == ["id", "v", "V_right"][: len(expected[0])]
    assert sorted((tuple(row.values()) for row in joined.dicts()), key=repr) == expected
    assert declared.join(declared, "id", how=how).keeps_left_rows == (how not in ("right", "full"))


KEYS = st.lists(st.none() | st.integers(-3, 3) | st.sampled_from([-(2**63), 2**63 - 1]), min_size=1, max_size=6)


@given(KEYS, KEYS, st.sampled_from(["inner", "left", "right", "full", "semi", "anti"]))
def test_a_large_join_leaves_out_only_rows_that_cannot_match(ours, theirs, how):
    def joined():
        left, right = (typed(id=("integer", keys), n=("integer", range(len(keys)))) for keys in (ours, theirs))
        return sorted(map(repr, left.join(right, "id", how=how).dicts()))

    whole = joined()
    with mock.patch.object(join, "_MANY_ROWS", 1):
        assert joined() == whole


def test_join_keys_never_match_by_rounding():
    ids = typed(id=("integer", [2**53 + 1, 7, 420]))
    assert ids.join(typed(id=("float", [2.0**53, 7.0])), "id").dicts() == [{"id": 7}]
    assert ids.join(typed(id=("text", ["7", "00420", "x"])), "id").dicts() == [{"id": 7}]
    assert ids.join(typed(id=("number", ["7.00"])), "id").dicts() == [{"id": 7}]


def test_join_with_a_table_that_has_no_rows():
    assert table({"id": 1}).join(table(), "id", how="left").dicts() == [{"id": 1}]
    assert table().join(table({"id": 1, "a": 2}), "id").dicts() == []
    assert table().join(table({"id": 1, "a": 2}), "id", how="full").dicts() == [{"id": 1, "a": 2}]
