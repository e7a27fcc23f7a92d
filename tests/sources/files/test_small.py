"""Small files that are joined give what they would give one by one."""

from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from cronload.core.errors import CronloadError
from cronload.sources.files import delimited, small
from tests.sources.files.reading import Read, write
from tests.support.parts import scratch

CELLS = st.sampled_from(["1", "2", "2.5", "2,5", "", " ", "x", '"a\nb"', '"a""b"', '"', 'a"', "Total", "é", "\udce9"])
HEADERS = st.sampled_from([["a", "b"]] * 6 + [["b", "a"], ['"a"', "b"], ["\ufeffa", "b"], ["a", "2030"], ["a", " b"]])
ROWS = st.one_of(*[st.lists(CELLS, min_size=2, max_size=2)] * 8, st.lists(CELLS, max_size=3))
FILES = st.tuples(st.sampled_from(["", "", "", "p=1/"]), HEADERS, st.lists(ROWS, max_size=2), st.booleans())


def outcome(folder):
    try:
        result = Read(folder)
    except CronloadError as error:
        return str(error)
    return result.rows, result.types, result.said


@given(st.lists(FILES, min_size=2, max_size=4), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]))
def test_joining_changes_no_row_type_note_or_error(files, separator, end):
    folder = scratch()
    for number, (partition, header, rows, ended) in enumerate(files):
        text = end.join(map(separator.join, [header, *rows])) + end * ended
        write(folder / f"{partition}{number}.csv", text.encode(errors="surrogateescape"))
    with patch.object(small, "_mark", lambda header: None):
        one_by_one = outcome(folder)
    assert outcome(folder) == one_by_one


def test_files_with_one_header_are_parsed_at_once_and_a_fault_names_its_own_file(tmp_path):
    for number in range(30):
        write(tmp_path / f"{number}.csv", f'id;"note"\r\n{number};"a;\nb"')
    with patch.object(delimited, "read", wraps=delimited.read) as parse:
        assert Read(tmp_path).rows == [{"id": number, "note": "a;\nb"} for number in range(30)]
    assert parse.call_count == 1
    write(tmp_path / "7.csv", 'id;"note"\r\n1;a\n2;a\n3;a;b\n')
    assert "7.csv: Line 4 has 3 cells" in outcome(tmp_path)


def test_an_open_quote_does_not_reach_into_the_next_file(tmp_path):
    write(tmp_path / "1.csv", 'id,note\n1,"open\n')
    write(tmp_path / "2.csv", 'id,note\n2,5"\n')
    assert "1.csv: The row at line 2 has an unclosed quote" in outcome(tmp_path)
