import hmac
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.core.errors import CronloadError
from tests.transforms.table import a_context, declared, table, typed

KEY = "a key that is long enough"
HOWS = ["drop", "redact", "partial", "hash"]


@pytest.fixture(autouse=True)
def mask_key(monkeypatch):
    monkeypatch.setenv("MASK_KEY", KEY)


def hashed(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("redact", ["[redacted]"] * 3),
        ("partial", ["****@example.com", "****4242", "****"]),
        ("hash", [hashed("ann@example.com"), hashed("4000 4242"), hashed("1234567")]),
    ],
)
def test_masks(how, expected):
    values = typed(v=("text", ["ann@example.com", "4000 4242", "1234567", None]))
    assert values.mask("v", how).values("v") == [*expected, None]


@given(st.text("ab é\0🙂"), st.text("abcé", min_size=16, max_size=100))
def test_the_hash_is_hmac_sha256(text, key):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MASK_KEY", key)
        assert typed(v=("text", [text])).mask("v", "hash").values("v") == [hashed(text, key)]


@pytest.mark.parametrize(("key", "message"), [("", "MASK_KEY is not set"), ("short", "16 or more")])
def test_there_is_no_hash_without_a_good_key(monkeypatch, key, message):
    monkeypatch.setenv("MASK_KEY", key)
    with pytest.raises(CronloadError, match=message):
        table({"v": 1}).mask("v", "hash")


@given(st.integers(-(10**14), 10**14))
def test_a_whole_number_hashes_alike_in_every_type(n):
    forms = {"integer": n, "decimal(3)": Decimal(n), "float": float(n), "number": f"{n}.0", "text": str(n)}
    columns = {f"c{place}": (kind, [value]) for place, (kind, value) in enumerate(forms.items())}
    row = typed(**columns, j=("json", [str(n)]), k=("json", [f'{{"n": {n}.00}}'])).mask([*columns, "j", "k.n"], "hash")
    assert row.dicts() == [dict.fromkeys([*columns, "j"], hashed(str(n))) | {"k": {"n": hashed(str(n))}}]


def test_fractions_and_dates_hash_alike_as_they_widen():
    def one(kind, value):
        return typed(v=(kind, [value])).mask("v", "hash").values("v")[0]

    assert {one("decimal(9)", Decimal("1e-7")), one("float", 1e-7), one("number", "1E-7")} == {hashed("0.0000001")}
    assert one("date", date(2030, 1, 2)) == one("timestamp", datetime(2030, 1, 2)) == one("text", "2030-01-02")
    assert one("text", "1.50") == one("decimal(3)", Decimal("1.5")) != one("text", "01.5")
    assert one("text", "2030-01-02 02:00+02:00") == one("timestamptz", datetime(2030, 1, 2, tzinfo=UTC))


@given(
    path=st.lists(st.sampled_from(["owner", "homePhone", "Tel No", "é"]), min_size=1, max_size=4),
    listed=st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=3),
    leaf=st.sampled_from(["MARKER-1234", ["MARKER-1234"], {"k": "MARKER-1234"}, {"k": [{"j": "MARKER-1234"}]}]),
    how=st.sampled_from(HOWS),
)
def test_a_path_is_masked_wherever_objects_and_lists_put_it(path, listed, leaf, how):
    def record(lists):
        value = leaf
        for key, in_list in zip(reversed(path), lists, strict=False):
            value = {key: [value, None] if in_list else value, "other": "kept"}
        return value

    result = json.dumps(table(*map(record, listed)).mask(".".join(path), how).dicts())
    assert "MARKER" not in result
    assert result.count("kept") == len(path) * len(listed)


def test_paths_inside_json():
    order = table({"items": [{"buyerId": 1, "price": Decimal("1.10")}, 3], "by": {"1001": {"tel": "5", "n": 1}}})
    assert order.mask("items.buyer_id").drop("by.*.tel").dicts() == [
        {"items": [{"buyerId": "[redacted]", "price": Decimal("1.10")}, 3], "by": {"1001": {"n": 1}}}
    ]
    assert order.mask(["items.buyerId", "items.buyer_id"], "hash").values("items")[0][0]["buyerId"] == hashed("1")


def test_every_spelling_of_a_column_is_masked():
    assert table({"email": "a", "Email": "b"}).mask("email").dicts() == [{"email": "[redacted]", "Email": "[redacted]"}]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize(
    ("path", "message"),
    [("emial", "Did you mean 'email'"), ("items.tel", "No value has"), ("email.x", "cast it"), ("o.x", "no column")],
)
def test_a_mask_that_matches_nothing_is_an_error(path, message, how):
    with pytest.raises(CronloadError, match=message):
        table({"email": "a", "items": [{"phone": 1}], "o": {"y": 1}}).mask(path, how)


def test_new_rows_need_not_have_a_path_inside_json():
    context = a_context(incremental=True)
    declared.mask("items.tel").apply([table({"items": [{"n": 1}]}).rows], context)
    assert context.notes.lines() == ["None of these rows has 'items.tel' to hide."]
    assert table({"items": []}, {"items": None}).mask("items.tel").values("items") == [[], None]


def test_what_a_mask_tells_the_engine():
    mask = declared.mask("owner", "hash")
    assert (mask.private, mask.secrets(), declared.mask("owner").secrets()) == (True, ["MASK_KEY"], [])
    assert [mask.hides(name) for name in ("owner", "owner__a__b", "Owner.a", "owner_id")] == [*["hash"] * 3, None]
