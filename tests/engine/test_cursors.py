"""Each load has a cursor of its own, and a run that would repeat or expose rows stops and names the choice."""

import pytest

from tests.support.feed import feed, feed_pipeline, reads

APPEND = "rows.load(destinations.Database('t', mode='append'))"
MERGE = ".load(destinations.Database('t', mode='merge', key='id'))"


def ids(project, table="t"):
    return [row[0] for row in project.query(f"select id from {table} order by id")]


def test_equal_cursors_share_a_read_and_a_failed_or_new_load_catches_up_alone(project):
    split = f"""
        import os
        {APPEND}
        rows.map(lambda row: 1 / 0 if os.path.exists("broken") else row).load(destinations.Database("u", mode="append"))
    """
    feed(project, {"id": 1})
    feed_pipeline(project, split)
    project.run()
    assert reads(project) == [0]

    feed(project, {"id": 2})
    broken = project.write("broken", "")
    assert "ZeroDivisionError" in project.fails()
    assert (ids(project), ids(project, "u"), reads(project)) == ([1, 2], [1], [1])

    broken.unlink()
    feed(project, {"id": 3})
    feed_pipeline(project, split + "    rows.load(destinations.Database('new', mode='append'))")
    project.run()
    assert reads(project) == [0, 1, 2]
    assert ids(project) == ids(project, "u") == ids(project, "new") == [1, 2, 3]


def test_a_key_that_a_filter_now_drops_is_deleted(project):
    feed(project, {"orderId": 1, "status": "paid"}, {"orderId": 2, "status": "paid"})
    feed_pipeline(project, f"rows.filter(\"status = 'paid'\").rename(orderId='id'){MERGE}")
    project.run()
    feed(project, {"orderId": 1, "status": "refunded"})
    assert project.stages().code == 0
    assert ids(project) == [2]


@pytest.mark.parametrize("paid", ["filter(\"status = 'paid'\")", "map(lambda r: r if r['status'] == 'paid' else None)"])
def test_the_latest_row_of_a_key_decides_even_within_one_read(project, paid):
    changes = [(1, "paid"), (2, "open"), (3, "paid"), (1, "refunded"), (2, "paid"), (4, "open"), (4, "open")]
    feed(project, *({"orderId": key, "status": status} for key, status in changes))
    feed_pipeline(project, f"rows.{paid}.rename(orderId='id'){MERGE}")
    project.run()
    assert ids(project) == [2, 3]
    feed(project, {"orderId": 3, "status": "paid"}, {"orderId": 3, "status": "refunded"})
    assert project.stages().code == 0
    assert ids(project) == [2]


def test_a_first_read_counts_as_whole_for_masks_and_checks(project):
    feed(project, {"id": 1, "people": [{"phone": "555"}]})
    feed_pipeline(project, f"rows.mask('people.phnoe'){MERGE}")
    assert "phnoe" in project.fails()


def test_an_append_that_reads_rows_again_needs_its_cursor_column(project):
    source = "sources.Python(lambda: [{'id': 1, 'at': 5}], cursor='at', key='id')"
    feed_pipeline(project, APPEND.replace("rows", "rows.drop('at')"), source=source)
    feed(project)
    assert "cursor column 'at'" in project.fails()


def test_a_full_refresh_of_an_append_names_the_choice(project):
    feed(project, {"id": 1})
    feed_pipeline(project, APPEND)
    project.run()
    assert "--drop" in project.fails("--full-refresh")
    assert ids(project) == [1]
    project.run("--full-refresh", "--keep")
    assert ids(project) == [1, 1]
    project.run("--drop")
    assert ids(project) == [1]


def test_a_dropped_table_and_a_changed_source_read_from_the_beginning(project):
    feed(project, {"id": 1})
    feed(project, {"id": 7}, path="other.jsonl")
    feed_pipeline(project, f"rows{MERGE}")
    project.run()
    project.query("drop table t")
    project.run()
    feed_pipeline(project, f"rows{MERGE}", source="Feed('other.jsonl')")
    assert "the source changed" in project.run()
    assert (ids(project), reads(project)) == ([1, 7], [0, 0, 0])


def test_a_filled_table_with_no_cursor_is_not_appended_to(project):
    feed(project, {"id": 1})
    feed_pipeline(project, APPEND)
    project.query("create table t as select 1 as id")
    assert "no cursor is stored" in project.fails()
    assert ids(project) == [1]


def test_a_new_mask_reaches_old_rows_or_stops_the_run(project):
    feed(project, {"id": 1, "phone": "555-0101"}, {"id": 2, "phone": "555-0102"})
    feed_pipeline(project, f"rows{MERGE}")
    project.run()
    feed_pipeline(project, f"rows.mask('phone', 'partial'){MERGE}")
    project.run()
    assert not project.query("select * from t where phone like '555%'")

    project.write("feed.jsonl", '{"id": 2, "phone": "555-0102"}\n')  # the source forgets a row
    feed_pipeline(project, f"rows.drop('phone'){MERGE}")
    assert "A mask changed" in project.fails()
    project.run("--drop")
    assert project.query("select * from t") == [(2,)]


def test_a_new_mask_key_does_not_double_the_rows(project):
    feed(project, {"id": "a"})
    feed_pipeline(project, f"rows.mask('id', 'hash'){MERGE}")
    project.run(MASK_KEY="the-first-key-0123456789")
    feed(project, {"id": "a"})
    assert "A mask changed" in project.fails(MASK_KEY="the-other-key-0123456789")
    assert len(ids(project)) == 1


def test_other_edits_apply_to_new_rows_and_the_run_says_so(project):
    feed(project, {"id": 1, "a": 1, "b": 1})
    feed_pipeline(project, "rows.select('id', 'a').load(destinations.Database('t', mode='append'))")
    project.run()
    feed(project, {"id": 2, "a": 2, "b": 2})
    feed_pipeline(project, "rows.select('id', 'a', 'b').load(destinations.Database('t', mode='append'))")
    assert "new rows only" in project.run()
    assert project.query("select id, b from t order by id") == [(1, None), (2, 2)]


def test_types_are_steady_and_absent_columns_are_known(project):
    feed(project, {"id": 1, "code": "x1", "phone": "555", "by": {"Marker Person": 1}})
    feed_pipeline(project, f"rows.filter(\"code is not null or id > 0\").drop('phone', 'by'){MERGE}")
    project.run()
    feed(project, {"id": 2}, {"id": 3, "code": 17})
    project.run()
    assert project.query("select code from t order by id") == [("x1",), (None,), ("17",)]
    assert "Marker" not in str(project.query("select * from _cronload_cursors"))


def test_a_long_read_stops_at_a_checkpoint_and_models_wait_for_its_end(project):
    feed(project, *({"id": n} for n in range(4)))
    feed_pipeline(project, f"{APPEND}\npipeline.model('n', 'select count(*) as id from t')")
    assert "stopped early" in project.run("--budget", "0s")
    assert ids(project) == [0]
    assert not project.query("select * from sqlite_master where name = 'n'")
    project.run()
    assert (ids(project), ids(project, "n")) == ([0, 1, 2, 3], [4])


def test_a_load_fails_if_its_cursor_moved_since_extract(project, tmp_path):
    feed(project, {"id": 1})
    feed_pipeline(project, APPEND)
    assert project.cli("extract.py").code == project.cli("transform.py").code == 0
    project.run(CRONLOAD_WORK=str(tmp_path / "elsewhere"))
    late = project.cli("load.py")
    assert late.code and "Another run" in late.output
    assert ids(project) == [1]


def test_a_whole_source_is_appended_once_per_finished_run(project):
    project.write("day.csv", "id\n1\n")
    project.pipeline("""
        import os
        pipeline.extract("day", sources.Files("day.csv")).load(destinations.Database("t", mode="append"))
        pipeline.task("flaky", lambda: os.stat("mended"))
    """)
    project.fails()
    project.write("mended", "")
    project.run()
    assert ids(project) == [1]
    project.run()
    assert ids(project) == [1, 1]


def test_rejected_rows_are_masked_as_the_load_is(project):
    feed(project, {"id": 1, "n": 1, "email": "a@example.com"}, {"id": 2, "n": -1, "email": "marker@example.com"})
    feed_pipeline(project, f"rows.check('n > 0', on_fail='reject').mask('email'){MERGE}")
    assert "1 rejected" in project.stages().output
    [(reason, row)] = project.query('select reason, "row" from t_rejects')
    assert (ids(project), "n > 0" in reason, "marker" in row, '"id":2' in row) == ([1], True, False, True)


def test_a_key_that_scrubbing_would_collapse_is_refused(project):
    feed(project, {"id": "a@example.com"}, {"id": "b@example.com"})
    feed_pipeline(project, f"rows.scrub_emails(){MERGE}")
    assert "the same key" in project.fails()


def test_a_table_that_the_user_made_gets_text_as_written_and_objects_whole(pg_project):
    pg_project.query("create table t (id bigint primary key, price text, meta jsonb)")
    feed(pg_project, {"id": 1, "price": 2.5, "meta": {"a": {"b": 1}}}, {"id": 2, "price": 1.25})
    feed_pipeline(pg_project, f"rows{MERGE}")
    pg_project.run()
    assert pg_project.query("select * from t order by id") == [(1, "2.5", {"a": {"b": 1}}), (2, "1.25", None)]


def test_loads_follow_foreign_keys(pg_project):
    pg_project.query("create table parent (id bigint primary key); create table child (id bigint references parent)")
    feed(pg_project, {"id": 1})
    loads = "\n".join(f"rows.load(destinations.Database('{name}', mode='append'))" for name in ("child", "parent"))
    feed_pipeline(pg_project, loads)
    pg_project.run(CRONLOAD_WORKERS="1")
    assert ids(pg_project, "child") == [1]


@pytest.mark.parametrize("mode", ["merge', key='id", "append"])
def test_a_cursor_can_be_shown_and_reset(project, mode):
    feed(project, {"id": 1}, {"id": 2})
    feed_pipeline(project, f"rows.load(destinations.Database('t', mode='{mode}'))")
    project.run()
    assert "from rows: 2" in project.cli("cursor", "main").output
    assert "from rows: 2" not in project.cli("cursor", "main", "--reset", CI="true").output
    assert project.cli("run").code == (mode == "append")
    assert ids(project) == [1, 2]
