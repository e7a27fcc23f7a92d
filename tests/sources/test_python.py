import os
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cronload.core.errors import CronloadError
from cronload.sources.python import Python
from tests.sources.polling import Poller, examples

ROWS = [{"id": 1, "s": "a"}, {"id": 2, "s": None}]


def one_dict_reused():
    row = {}
    for values in ROWS:
        row.update(values)
        yield row


def read(result):
    return Poller(Python(lambda: result)).read()


@pytest.mark.parametrize(
    "function",
    [
        lambda: ROWS,
        one_dict_reused,
        lambda: iter([ROWS[:1], [], ROWS[1:]]),
        lambda: pa.Table.from_pylist(ROWS),
        lambda: pa.Table.from_pylist(ROWS).to_reader(),
        lambda: pd.DataFrame(ROWS),
        lambda: pd.DataFrame(ROWS).to_dict("records"),
        lambda: pl.DataFrame(ROWS),
        lambda: pl.LazyFrame(ROWS),
        lambda: [ROWS[0], pd.DataFrame(ROWS[1:])],
    ],
)
def test_every_form_gives_the_same_rows(function):
    poller = Poller(Python(function, cursor="id"))
    assert (poller.read(), poller.read()) == (ROWS, ROWS[1:])


def test_pandas_values():
    frame = pd.DataFrame(
        {
            "f": [1.5, float("nan")],
            "big": pd.array([2**53 + 1, None], "Int64"),
            "at": pd.to_datetime(["2030-01-01 12:00+02:00", None]),
            "mixed": [1, "two"],
            "money": [Decimal("0.10"), pd.NA],
            "day": [date(2030, 1, 1), pd.NaT],
            "tags": [{"a": [1]}, None],
            "kind": pd.Categorical(["2030-01-01", None]),
            "month": pd.PeriodIndex(["2030-01", None], freq="M"),
            "bin": pd.cut([1, 9], [0, 5]),
            7: [True, None],
        }
    )
    first, second = read(frame)
    noon = datetime(2030, 1, 1, 10, tzinfo=UTC)
    expected = [1.5, 2**53 + 1, noon, "1", Decimal("0.1"), date(2030, 1, 1), {"a": [1]}, "2030-01-01", "2030-01"]
    assert list(first.values()) == [*expected, "(0, 5]", True]
    assert {name: value for name, value in second.items() if value is not None} == {"mixed": "two"}


def test_an_index_is_kept_if_it_means_something():
    frame = pd.DataFrame({"k": ["a", "a", "b"], "n": [1, 2, 3]})
    assert read(frame[frame.n > 2]) == read(frame.set_index("k", drop=False)[2:]) == [{"k": "b", "n": 3}]
    assert read(frame.groupby("k").n.sum())[0] == {"k": "a", "n": 3}
    assert read(frame.groupby("k").agg({"n": ["min", "max"]}))[0] == {"k": "a", "n_min": 1, "n_max": 2}
    assert read(frame.set_axis(pd.date_range("2030-01-01", periods=3)))[0]["index"] == datetime(2030, 1, 1)
    assert read(pd.DataFrame()) == []


def test_polars_nan_is_null():
    assert read(pl.DataFrame({"f": [float("nan"), 1.0]})) == [{"f": None}, {"f": 1.0}]


def test_since_and_run_are_passed_to_a_function_that_names_them():
    calls = []

    def fetch(run, since, size=10):
        calls.append((run.pipeline, since))
        return {"t": "2020-01-01T12:00:00Z"}

    poller = Poller(Python(fetch, cursor="t"))
    poller.read(), poller.read()
    assert calls == [("main", None), ("main", datetime(2020, 1, 1, 11, 55, tzinfo=UTC))]


def test_it_sees_only_the_secrets_that_it_declares(monkeypatch):
    monkeypatch.setenv("MINE", "mine-7c1f")
    monkeypatch.setenv("OTHER", "other-7c1f")

    def look():
        yield {"mine": os.environ.get("MINE"), "other": os.environ.get("OTHER")}

    source = Python(look, secrets=["MINE"])
    assert (source.secrets(), Poller(source).read()) == (["MINE"], [{"mine": "mine-7c1f", "other": None}])
    assert os.environ["OTHER"] == "other-7c1f"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: int("mark" + os.name), r"ValueError at .*test_python.py:\d+"),
        (lambda: sys.exit(0), "SystemExit"),
        (lambda: None, "gave nothing"),
        (lambda: [("mark", 1)], "text of 4 characters where a row was expected"),
        (lambda: pl.Series([1]), "not a table"),
        (lambda day: [], "cannot be called"),
        (lambda since: [], "needs a cursor"),
        (ROWS, "takes a function"),
    ],
)
def test_mistakes_are_named_and_no_row_is_quoted(function, message):
    with pytest.raises(CronloadError, match=message) as caught:
        Poller(Python(function)).read()
    assert "mark" not in str(caught.value)


@pytest.mark.slow
def test_the_documented_pipelines(project):
    project.write("sales.csv", "region,amount\nnorth,2\nnorth,3\nsouth,\n")
    for number, code in enumerate(examples("python.md")):
        project.pipeline(code, name=f"example_{number}")
    project.run()
    project.run()
    assert project.query("select region, amount from sales_by_region order by 1") == [("north", 5), ("south", 0)]
    assert project.query("select count(*), count(distinct day) from calendar") == [(366, 366)]
