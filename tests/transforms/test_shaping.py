import subprocess
import sys
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError
from cronload.transforms.union import Union
from tests.support.parts import rows
from tests.support.servers import ROOT
from tests.transforms.table import Table, a_context, declared, table, typed

PERSON = {"itemId": 1, "owner": {"name": "a", "phone": "5"}, "owner_id": 7, "Unit Price": 2}


def union(*tables):
    return Table(Union().apply([one.rows for one in tables], a_context()))


@pytest.mark.parametrize("name", ["itemId", "item_id", "ITEMID"])
def test_a_column_is_found_by_any_of_its_spellings(name):
    assert table(PERSON).select(name).dicts() == [{"itemId": 1}]


def test_an_object_stands_for_its_columns_and_not_for_its_namesakes():
    assert list(table(PERSON).select("unit_price", "owner").kinds()) == ["Unit Price", "owner__name", "owner__phone"]
    assert list(table(PERSON).drop("owner").kinds()) == ["itemId", "owner_id", "Unit Price"]
    assert list(table(PERSON).drop(["owner.phone", "item_id"]).kinds()) == ["owner__name", "owner_id", "Unit Price"]


def test_names_that_differ_in_case_are_different_columns():
    both = table({"ab": 1, "AB": 2})
    assert both.drop("AB").dicts() == both.select("ab").dicts() == [{"ab": 1}]
    with pytest.raises(CronloadError, match="could mean"):
        both.select("Ab")


def test_rename_moves_children_and_can_swap():
    renamed = table(PERSON).rename({"owner.phone": "tel"}, owner="user", item_id="id")
    assert list(renamed.kinds()) == ["id", "user__name", "tel", "owner_id", "Unit Price"]
    assert table({"a": 1, "b": 2}).rename(a="b", b="a").dicts() == [{"b": 1, "a": 2}]
    with pytest.raises(CronloadError, match="Two columns would be called 'b'"):
        table({"a": 1, "b": 2}).rename(a="b")


@pytest.mark.parametrize(
    "verb", [declared.select("nam"), declared.drop("nam"), declared.rename(nam="x"), declared.cast(nam="text")]
)
def test_a_missing_column_is_an_error_that_lists_no_other_key(verb):
    given = rows([{"name": 1, "Ann Lee": 2, "nam@example.com": 3}])
    for attempt in (lambda: verb.apply([given], a_context()), lambda: verb.columns(given.schema.names)):
        with pytest.raises(CronloadError) as raised:
            attempt()
        assert str(raised.value) == "There is no column 'nam'. Did you mean 'name'?"
    assert verb.unfiltered([given], a_context()).schema.names in ([], given.schema.names)


def test_what_the_verbs_tell_the_engine():
    select, drop, rename = declared.select("owner", "id"), declared.drop("owner"), declared.rename(owner="user")
    assert (select.private, drop.private, rename.private) == (True, True, False)
    assert [select.hides(name) for name in ("owner__name", "ID", "other")] == [None, None, "drop"]
    assert [drop.hides(name) for name in ("owner__name", "Owner.name", "owner_id")] == ["drop", "drop", None]
    assert [rename.renamed(name) for name in ("owner__name", "id")] == ["user__name", "id"]
    assert drop.columns(["id", "owner__a"]) == ["id"]
    assert declared.cast(zip="text", n="integer").text_columns() == ["zip"]


def test_cast_changes_no_value():
    given = typed(a=("text", ["2", "2.0"]), b=("text", ["1.5", "0.125"]), c=("text", ["2030-01-02", None]))
    cast = given.cast(a="integer", b="decimal", c="date")
    assert cast.kinds() == {"a": "integer", "b": "decimal(3)", "c": "date"}
    assert cast.dicts()[0] == {"a": 2, "b": Decimal("1.5"), "c": date(2030, 1, 2)}


def test_a_lossy_cast_names_the_row_and_not_the_value():
    lossy = Table(rows(pa.table({"n": ["1", "2"]}), pa.table({"n": ["3", "72.5"]}))).cast(n="integer")
    with pytest.raises(CronloadError, match="Column 'n', row 4: text of 4 characters") as raised:
        lossy.dicts()
    assert "72.5" not in str(raised.value)


def test_only_the_columns_that_are_read_are_computed(monkeypatch):
    monkeypatch.setenv("MASK_KEY", "k" * 16)
    given, asked = rows([{"id": 1, "n": "x", "m": "y", "flag": True}]), []
    watched = Table(Rows(given.schema, lambda names: asked.append(list(names)) or given.read(names)))
    chain = watched.cast(n="integer").mask("m", "hash").scrub_emails().rename(id="key").filter("flag")
    assert [batch.to_pydict() for batch in chain.sql("from this").rows.read(["key"])] == [{"key": [1]}]
    assert [batch.to_pydict() for batch in chain.rows.read(["key"])] == [{"key": [1]}]
    assert [sorted(names) for names in asked] == [["flag", "id"]] * 2


@pytest.mark.parametrize(
    ("one", "other", "kind", "values"),
    [
        (("integer", 2), ("decimal(1)", Decimal("2.5")), "decimal(1)", [2, Decimal("2.5")]),
        (("integer", 2), ("float", 0.5), "float", [2.0, 0.5]),
        (("integer", 2**53 + 1), ("float", 0.5), "number", [2**53 + 1, Decimal("0.5")]),
        (("integer", 2**62), ("decimal(30)", Decimal("0.5")), "number", [2**62, Decimal("0.5")]),
        (("integer", 2), ("text", "00420"), "text", ["2", "00420"]),
        (("text", "[1]"), ("json", "[1]"), "json", ["[1]", [1]]),
        (("null", None), ("boolean", True), "boolean", [None, True]),
    ],
)
def test_union_widens_with_no_loss(one, other, kind, values):
    both = union(typed(v=(one[0], [one[1]])), typed(v=(other[0], [other[1]])))
    assert (both.kinds(), both.values("v")) == ({"v": kind}, values)


def test_union_matches_by_name_and_takes_tables_with_no_rows():
    both = union(table(), table({"itemId": 1, "a": "x"}), table({"b": True, "item_id": 2}))
    assert both.dicts() == [{"itemId": 1, "a": "x", "b": None}, {"itemId": 2, "a": None, "b": True}]
    assert both.rows.count == 2
    assert union(table({"a": 1, "A": 2}), table({"A": 3})).dicts() == [{"a": 1, "A": 2}, {"a": None, "A": 3}]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: declared.select(), "needs the names"),
        (lambda: declared.drop(3), "needs the names"),
        (lambda: declared.rename("a"), "keywords or a dict"),
        (lambda: declared.cast(a="wide"), "not a type"),
        (lambda: declared.mask("a", "md5"), "redact, partial, hash"),
        (lambda: declared.filter(lambda row: True), "SQL as text"),
        (lambda: declared.filter("a > $least"), r"uses \$least"),
        (lambda: declared.sql("from this", least=3), "params="),
        (lambda: declared.join(declared, "a", how="outer"), "inner, left"),
        (lambda: declared.aggregate(), "nothing to do"),
        (lambda: declared.map("name"), "takes a function"),
        (lambda: declared.check(), "nothing to check"),
        (lambda: declared.check(min_rows=1, on_fail="reject"), "none to reject"),
        (lambda: declared.check(fresh={"at": "soon"}), "not a duration"),
        (lambda: declared.check(min_rows=2, max_rows=1), "whole numbers"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(declare, message):
    with pytest.raises(CronloadError, match=message):
        declare()


def test_libraries_load_only_when_they_are_needed():
    script = """
import sys
from cronload.pipeline.verbs import Verbs
import cronload.transforms.union, cronload.transforms.dropped_keys
class Asked(Verbs):
    def _then(self, verb, *others):
        verb.is_row_wise(), verb.drops_rows(), verb.columns(["a"]), verb.hides("a"), verb.renamed("a"), verb.secrets()
        return self
Asked().filter("extract(year from a) > 1").check("a > 1").mask("a", "hash").scrub_emails().cast(a="text").map(print)
assert not {"pyarrow", "duckdb"} & set(sys.modules)
from tests.transforms.table import table
table({"a": 1, "b": "x", "c": 1}).drop("c").cast(a="text").mask("b").scrub_emails().rename(a="c").select("c").dicts()
assert "duckdb" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
