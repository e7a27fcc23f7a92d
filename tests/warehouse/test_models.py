import pytest

from cronload.core.errors import CronloadError
from cronload.warehouse.models import build_model
from tests.warehouse.conftest import on


def test_a_model_is_rebuilt_whatever_it_was(warehouse):
    warehouse.load([{"id": 1}, {"id": 2}])
    steps = [
        ("select id from t; -- all", False, [(1,), (2,)]),
        ("select sum(id) as id, 5 % 3 as n from t -- one", False, [(3, 2)]),
        ("select id from t where id = 1", True, [(1,)]),
        ("select id as other from t where id = 2", True, [(2,)]),
        ("with c as (select count(*) as n from t) select n from c", False, [(2,)]),
    ]
    for sql, view, expected in steps:
        assert build_model("m", sql, view=view, url=warehouse.url).rows == (0 if view else len(expected))
        assert sorted(warehouse.query("select * from m")) == expected


@pytest.mark.parametrize("view", [False, True])
def test_a_mistake_is_named_and_leaves_the_old_model(warehouse, view):
    build_model("m", "select 1 as a", view=view, url=warehouse.url)
    with pytest.raises(CronloadError, match="nowhere"):
        build_model("m", "select * from nowhere", view=view, url=warehouse.url)
    assert warehouse.query("select * from m") == [(1,)]


def test_a_model_never_replaces_another_table(warehouse):
    warehouse.load([{"id": 1}])
    with pytest.raises(CronloadError, match="is not a model"):
        build_model("t", "select 2 as id", url=warehouse.url)
    assert warehouse.rows() == [(1,)]


@on("postgres", "sqlite", "mariadb", "duckdb")
@pytest.mark.parametrize("view", [False, True])
def test_views_and_grants_on_a_model_stay(warehouse, view):
    build_model("m", "select 1 as a, 2 as b", view=view, url=warehouse.url)
    warehouse.run(
        "create view above as select a from m", *["grant select on m to pg_monitor"] * (warehouse.dialect == "postgres")
    )
    build_model("m", "select 1.5 as a", view=view, url=warehouse.url)
    assert warehouse.query("select * from above") == [(1.5,)]
    if warehouse.dialect == "postgres":
        assert warehouse.query("select has_table_privilege('pg_monitor', 'm', 'select')") == [(True,)]


@on("postgres", "duckdb")
def test_a_models_error_quotes_no_value(warehouse):
    warehouse.load([{"v": "row-marker"}])
    with pytest.raises(CronloadError) as raised:
        build_model("m", "select cast(v as int) as n from t", url=warehouse.url)
    assert "row-marker" not in str(raised.value)
    assert "row-marker" in raised.value.private
