import json
from decimal import Decimal
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.transforms.table import declared, table, typed

ADDRESSES = [
    *("ann@example.com", "first.last+tag@sub.example.co.uk", "o'neil@example.ie", "root@localhost", "me@10.0.0.1"),
    *("49699333+dependabot[bot]@users.noreply.github.com", "root@box.(none)", "me@(none)", "me@[10.0.0.1]"),
    *("jürgen@müller.de", "用户@例子.广告", "δοκιμή@παράδειγμα.δοκιμή", "🙂@example.com", "ann＠example.com"),
    *("ann%40example.com", "ann%2Btag%2540example%2Ecom", "ann&#64;example.com", r"ann\u0040example.com"),
    *('"ann lee"@example.com', "a=b&c@example.com", "-@example.com", "ann@lee@example.com", "ann@@example.com"),
]
KEPT = [
    *("thanks @ann and @acme/team", "(@ann)", "**@ann**", "`@ann`", "[@ann](https://example.com/@ann)", "cc:@ann,@bo"),
    *("3 @ 5", "@@ -1,2 +1,2 @@", "line\n@ann", '{"a":"@ann.lee"}', "100%", "ends with@", "“@ann”", "- @ann", ""),
]
addresses = st.sampled_from(ADDRESSES) | st.builds(
    "{}@{}".format, st.from_regex(r"[a-zé0-9][a-zé0-9._+'-]{0,9}", fullmatch=True), st.sampled_from(["h", "é-x.org"])
)
gaps = st.sampled_from([" ", "\n", "\r\n", "\t", " <", "> ", ", ", "\u00a0", "; (", "。", ": ", " \\ "])
plain = st.text(st.characters(codec="utf-8", exclude_characters='@＠﹫%&\\"'), max_size=8)


def scrub(*texts):
    return typed(v=("text", texts)).scrub_emails().values("v")


@pytest.mark.parametrize("address", ADDRESSES)
def test_an_address_goes_whole(address):
    assert scrub(address, f"By A <{address}>\nor {address}.", None) == ["[email]", "By A <[email]>\nor [email].", None]


def test_other_text_stays():
    assert scrub(*KEPT) == KEPT


@given(st.lists(st.tuples(plain, gaps, addresses, gaps), max_size=4))
def test_addresses_go_and_all_around_them_stays(parts):
    text = "".join(map("".join, parts))
    assert scrub(text) == ["".join(f"{words}{before}[email]{after}" for words, before, _, after in parts)]


@given(st.text("ab.@%40[]\"'- \n", max_size=20))
def test_no_address_is_left_in_any_text(text):
    [once] = scrub(text)
    assert not any(f"{name}{at}{host}" in once for name in "ab" for at in ("@", "%40") for host in "ab")
    assert once.count("\n") == text.count("\n")


@given(st.emails())
def test_any_valid_address_goes_raw_or_percent_encoded(address):
    host = address.rpartition("@")[2]
    assert not any(f"{at}{host}" in text for text in scrub(address, quote(address, safe="")) for at in ("@", "%40"))


@given(
    st.recursive(
        st.none() | st.integers() | st.builds("{}{}{}".format, plain, gaps, st.just("zq@zq.example")),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(st.sampled_from(["k", "zq@a.example", "zq@b.example", "[email]"]), inner)
        ),
        max_leaves=8,
    ),
    st.sampled_from(["@", r"\u0040"]),
)
def test_json_stays_valid_and_keeps_its_shape(document, at):
    def outline(value):
        if isinstance(value, list | dict):
            return type(value), [outline(item) for item in (value.values() if isinstance(value, dict) else value)]
        return value.replace("zq@zq.example", "[email]") if isinstance(value, str) else value

    [result] = typed(v=("json", [json.dumps(document).replace("@", at)])).scrub_emails().values("v")
    assert outline(result) == outline(document)
    assert "zq@" not in json.dumps(result)


def test_json_keeps_digits_and_hides_a_repeated_key():
    texts = ['["a\\nb@c.de", 0.10000000000000000001]', '{"k": "a@b.cd", "k": 1}', '["a\\u002540b.cd"]']
    [batch] = typed(v=("json", texts)).scrub_emails().rows
    assert batch["v"].to_pylist() == ['["a\\n[email]",0.10000000000000000001]', '{"k":1}', '["[email]"]']


def test_names_are_scrubbed_and_stay_distinct():
    record = {"b@x.org": 1, "a@x.org": 2, "votes": {"n": Decimal("1.5"), "c@x.org": 3}, "a__@x.org": 4, "@type": 5}
    assert table(record).scrub_emails().dicts() == [
        {"[email]_3": 1, "[email]": 2, "votes__n": Decimal("1.5"), "votes__[email]": 3, "[email]_2": 4, "@type": 5}
    ]
    assert [declared.scrub_emails().renamed(name) for name in ("a@x.org", "id", "@type")] == ["[email]", "id", "@type"]


@pytest.mark.parametrize("piece", ["a", "a.", '"a ', "[a", "@", "a@b-", "%25", '"a@b '])
def test_long_text_takes_linear_time(piece):
    """With backtracking, any of these would take hours."""
    assert scrub(piece * 200_000 + " a@b")[0].endswith(" [email]")
