import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.columns.names import LONGEST, assign_names, find, lookup, shown, snake_case
from cronload.core.errors import CronloadError

texts = st.text(st.characters(codec="utf-8"), max_size=12) | st.text("aAbB1 _-.+é", max_size=6)
keys = st.lists(texts | texts.map(lambda key: "long name " * 7 + key), max_size=8, unique=True)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        *{"itemId": "item_id", "HTTPStatus": "http_status", "userIDs": "user_ids", "_id": "_id"}.items(),
        *{" Unit Price ($) ": "unit_price", "2030": "_2030", "+1": "plus_1", "-1": "minus_1"}.items(),
        *{"owner__userName": "owner__user_name", "Größe": "größe", "名前": "名前", "xmin": "_xmin"}.items(),
        *{"": "column", "%": "column", "a\0b": "a_b"}.items(),
    ],
)
def test_snake_case(key, name):
    assert snake_case(key) == name


@given(texts)
def test_a_loaded_name_is_its_own_name_and_finds_its_key(key):
    assert snake_case(snake_case(key)) == snake_case(key)
    assert lookup(snake_case(key), [key]) == key


@given(keys)
def test_each_key_gets_a_legal_name_of_its_own_in_any_order(keys):
    names = assign_names(keys, {})
    assert names == assign_names(reversed(keys), {})
    assert len(set(names.values())) == len(keys)
    for name in names.values():
        assert 0 < len(name.encode()) <= LONGEST
        assert name == name.lower()
        assert not name[0].isdigit()
        assert not set(name) & set(" \"'`.;\0")


@given(keys, keys)
def test_a_stored_name_never_changes(first, second):
    stored = assign_names(first, {})
    names = assign_names(second, stored)
    assert names.items() >= stored.items()
    assert len(set(names.values())) == len({*first, *second})


def test_keys_that_would_become_one_name():
    names = assign_names(["a-b", "a b", "a_b", "A_B"], {})
    assert names["a_b"] == "a_b"
    assert len(set(names.values())) == 4


@pytest.mark.parametrize("wanted", ["owner__changedAt", "owner.changedAt", "owner.changed_at", "OWNER__CHANGEDAT"])
def test_a_column_is_found_as_the_user_spells_it(wanted):
    assert find(wanted, ["itemId", "owner__changedAt"]) == "owner__changedAt"


def test_an_unclear_name_is_refused():
    with pytest.raises(CronloadError, match="could mean 'a-b' or 'a b'"):
        find("a_b", ["a-b", "a b"])


def test_keys_are_listed_in_private_only():
    with pytest.raises(CronloadError) as raised:
        find("total", ["Ann Lee", "total@example.com"])
    assert str(raised.value) == "There is no column 'total'. `cronload preview` shows the columns."
    assert "Ann Lee" in raised.value.private


def test_a_key_that_looks_personal_is_not_shown():
    assert [shown(key) for key in ("@type", "q1 2030")] == ["'@type'", "'q1 2030'"]
    assert {shown(key) for key in ("by__ann@x.org", "+1 555 010 99")} == {"(a name of 13 characters)"}
