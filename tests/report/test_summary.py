import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cronload.core.outcomes import TaskOutcome
from cronload.report.graph import mermaid
from cronload.report.publish import publish
from cronload.report.summary import annotations, summary
from cronload.report.text import duration, plain
from tests.report.sample import HOSTILE, hostile, outcome

PIECES = [*'\r\n\x1b\x85\u2028 :#[]()<>"`*_|\\&~$%;!a', "::", "##[", "&lt;", "<b>", "```", "-->", "\ud800"]
awkward = st.lists(st.sampled_from(PIECES)).map("".join)


@given(awkward)
def test_plain_gives_one_line_that_a_runner_does_not_obey(text):
    line = plain(text)
    assert line.isprintable() and "##[" not in line and not line.lstrip().startswith("::")
    assert plain(line) == line


def test_plain_keeps_ordinary_text_and_hides_secrets(monkeypatch):
    monkeypatch.setenv("HEARTBEAT_URL", "https://beat.example/ping-Marker-55")
    assert plain("  a::b → é, ping-Marker-55") == "  a::b → é, ***"


def test_durations_round_up_into_the_next_unit():
    assert [*map(duration, [0.02, 0.9999, 59.99, 3725])] == ["20 ms", "1.0 s", "1 min 0 s", "1 h 2 min"]


@given(awkward)
def test_names_and_errors_stay_text_in_the_summary(text):
    def parsed(name):
        run = outcome(name, "failed", task=name, error=name)
        run.tasks[0].notes = run.tasks[0].schema_changes = [name]
        return MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(summary([run], {}, 3))

    def structure(tokens):
        return [(token.type, [child.type for child in token.children or []]) for token in tokens]

    tokens = parsed(f"a{text}z")
    assert structure(tokens) == structure(parsed("a"))
    assert tokens[1].children[0].content == f"❌ {plain(f'a{text}z')} failed"


@given(awkward)
def test_a_name_stays_inside_its_mermaid_label(text):
    _, node = mermaid([TaskOutcome(text, "task", "")]).split("\n")
    assert re.fullmatch(r' +n0\["([\w ]|#\d+;)+"\]', node)


def test_a_huge_graph_stays_within_the_limits_and_keeps_its_failure():
    names = [f"{number} {'🙂' * 99}" for number in range(600)]
    tasks = [TaskOutcome(name, "task", "ok", names[:number]) for number, name in enumerate(names)]
    tasks[-1].status = "failed"
    chart = mermaid(tasks)
    assert len(chart) < 50_000 and chart.count("-->") < 500
    assert ":::failed" in chart and "Not shown: 520 tasks" in chart


def test_a_huge_summary_fits_and_leads_with_the_failure():
    runs = [outcome(f"p{number}") for number in range(150)]
    for run in runs:
        run.tasks[0].notes = ["é" * 500] * 30
    text = summary([*runs, outcome("last", "failed")], {}, None)
    assert len(text.encode()) < 2**20 and "There is no room" in text
    assert text.startswith("## ❌ last failed\n\n### ❌ last failed")


def test_an_annotation_is_one_command_at_the_tasks_line():
    failure = outcome(status="failed", task="a,b", error="100%0A\nmore")
    expected = "::error file=pipelines/orders.py,line=7,title=orders%3A a%2Cb failed::100%250A more"
    assert annotations([failure], {}) == [expected]
    (command,) = annotations([hostile()], {})
    assert (
        command.isprintable()
        and "##[" not in command
        and command.split("::", 2)[2] == plain(HOSTILE).replace("%", "%25")
    )


def test_on_github_a_run_gets_its_summary_and_annotations(monkeypatch, tmp_path, capsys):
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md", "DATABASE_URL": "a.db"}.items():
        monkeypatch.setenv(name, value)
    good, bad = outcome("good", read=1234), outcome("bad", "failed")
    good.url, good.tasks[0].schema_changes, bad.tasks[0].log = (
        "https://ci.example/1",
        ["added total"],
        ["a private row"],
    )
    assert publish([good, bad], remembered=["good", "bad"]) == []
    text = (tmp_path / "summary.md").read_text()
    assert text.startswith("## ❌ bad failed\n\nRunner time this month: at least 1 minute.")
    assert "| 1,234 | 1,234 |" in text and "added total" in text and ":::failed" in text and "private" not in text
    assert capsys.readouterr().out.startswith("::error file=pipelines/orders.py,line=7")
    assert publish([], remembered=[]) == []
    assert "Nothing was due" in (tmp_path / "summary.md").read_text()
