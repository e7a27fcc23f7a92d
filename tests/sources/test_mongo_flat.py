from datetime import datetime

import bson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.core.contracts import Notes
from cronload.sources.mongo import _codec_options
from cronload.sources.mongo_flat import flat_batch
from tests.support.parts import dicts, rows

SORTS = [
    st.floats(),
    st.text(max_size=5) | st.just("2030-01-01"),
    st.binary(min_size=12, max_size=12).map(bson.ObjectId),
    st.booleans(),
    st.datetimes(datetime.min, datetime.max),
    st.integers(-9, 9) | st.integers(-(2**63), 2**63 - 1),
]
fields = st.dictionaries(st.text("abé", max_size=3), st.sampled_from(SORTS), min_size=1, max_size=6)
flat = fields.flatmap(
    lambda sorts: st.lists(
        st.tuples(*(st.none() | values for values in sorts.values())).map(lambda v: dict(zip(sorts, v, strict=True))),
        min_size=1,
        max_size=6,
    )
)


@given(flat)
def test_it_gives_what_the_driver_gives(documents):
    data = b"".join(map(bson.encode, documents))
    fast, slow = rows(flat_batch(data)), rows(bson.decode_all(data, _codec_options(bson, Notes())))
    assert (fast.schema, repr(dicts(fast))) == (slow.schema, repr(dicts(slow)))


@pytest.mark.parametrize(
    "other",
    [
        {},
        {"a": 1},
        {"a": 1, "c": "x"},
        {"b": "x", "a": 1},
        {"a": 1, "b": "x", "c": None},
        {"a": 1.5, "b": "x"},
        {"a": 1, "b": {"c": 1}},
        {"a": 1, "b" * 99: "x"},
    ],
)
def test_other_shapes_are_left_to_the_driver(other):
    usual, odd = bson.encode({"a": 1, "b": "x"}), bson.encode(other)
    assert flat_batch(usual + odd) is flat_batch(odd + usual) is None


def test_a_date_out_of_range_is_left_to_the_driver():
    assert flat_batch(bson.encode({"a": bson.DatetimeMS(2**62)})) is None
