import json
import re
import threading
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from cronload.report.dashboard.server import Dashboard
from cronload.report.dashboard.site import address, parts_of
from cronload.warehouse import history
from cronload.warehouse.connect import connect
from tests.report import sample
from tests.support.servers import program


@pytest.fixture
def filled(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    with connect() as db, db.transaction():
        sample.fill(db, project.folder, sample.NAMES[:3], runs=45)
        history.record(db, sample.hostile())
    return project


@pytest.fixture
def server(filled):
    with Dashboard(0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=quiet)


@pytest.fixture
def page(browser, server):
    origin, requested, errors = f"http://127.0.0.1:{server.server_port}/", [], []
    with browser.new_page(base_url=origin) as page:
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto("/")
        yield page
    assert all(url.startswith((origin, "file:", "data:")) for url in requested) and not errors


def ask(server, path, form=None, **headers):
    connection = HTTPConnection("127.0.0.1", server.server_port)
    connection.request("POST" if form else "GET", path, form and urlencode(form), headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@given(st.lists(st.text(), min_size=1, max_size=3))
def test_any_name_makes_a_plain_file_name_and_comes_back(parts):
    assert re.fullmatch(r"[\w~.-]*", address(*parts)) and parts_of(address(*parts)) == parts


def test_only_its_own_pages_can_read_or_start_anything(server, filled, monkeypatch):
    started = []
    monkeypatch.setattr(server, "start", lambda *arguments: started.append(arguments))
    form = {"pipeline": "orders", "token": server.token}
    assert server.server_address[0] == "127.0.0.1"
    status, text = ask(server, "/", Host="rebound.example")
    assert status == 403 and server.token not in text
    assert ask(server, "/start", form, Host="localhost.rebound.example")[0] == 403
    assert ask(server, "/start", form, Origin="http://other.example")[0] == 403
    assert ask(server, "/start", form | {"token": "é"})[0] == 403
    assert ask(server, "/start", form | {"pipeline": "--drop"})[0] == 404
    assert ask(server, "/start", form | {"run": "unknown"})[0] == 404
    for path in ("/start?" + urlencode(form), "/../warehouse.db", "/pipeline.nope.html", "/pipeline.orders.9.html"):
        assert ask(server, path)[0] == 404
    assert not started
    assert ask(server, "/start", form)[0] == 303 and started == [("orders", [])]


def test_the_page_of_a_pipeline_that_has_rejected_rows(server, filled):
    filled.pipeline("""
        rows = pipeline.extract("rows", sources.Python(lambda: [{"id": 1}, {"id": 2}], cursor="id", key="id"))
        rows.check("id = 1", on_fail="reject").load(destinations.Database("t", mode="merge"))
    """)
    assert "1 rejected" in filled.run()
    status, text = ask(server, "/" + address("pipeline", "main"))
    assert status == 200 and "rows → database t" in text


def test_an_export_is_whole_and_holds_no_logs_or_cursors(filled):
    assert "Wrote 126 pages" in filled.cli("ui", "--export", "site").output
    site = {path.name: path.read_text() for path in (filled.folder / "site").iterdir()}
    text = "".join(site.values())
    assert sample.ERROR in text and not any(part in text for part in (sample.LOGGED, sample.CURSOR, "<form", "<img"))
    assert set(re.findall(r'href="([^":]+)"', text)) == set(site)


@pytest.mark.slow
def test_an_export_replaces_only_its_own_files(filled):
    stale = filled.write("site/run.old.1.html", '<meta name="generator" content="cronload">')
    theirs = filled.write("site/index.html", "mine")
    result = filled.cli("ui", "--export", "site")
    assert result.code and "another site" in result.output and theirs.read_text() == "mine"
    theirs = theirs.rename(theirs.with_name("about.html"))
    assert filled.cli("ui", "--export", "site").code == 0
    assert theirs.exists() and not stale.exists()


@pytest.mark.slow
def test_the_command_serves_and_names_a_port_that_is_taken(filled):
    with filled.start("ui", "--port", "0") as process:
        try:
            port = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1]
            second = filled.cli("ui", "--port", port)
        finally:
            process.terminate()
    assert second.code and "--port" in second.output


@pytest.mark.slow
def test_from_the_overview_to_a_failed_tasks_log(page):
    expect(page.locator("h1")).to_have_text("2 of 4 pipelines need attention")
    expect(page.locator(".row .badge")).to_have_text(["failing", "unusual", "healthy", "no file"])
    page.get_by_role("link", name="orders", exact=True).click()
    expect(page.locator(".columns a")).to_have_count(40)
    expect(page.locator("main")).to_contain_text(sample.CURSOR)
    expect(page.locator("main")).to_contain_text("added column field_3")
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".columns a")).to_have_count(5)
    page.get_by_role("link", name="Newer").click()
    page.locator(".columns a").first.click()
    expect(page.locator(".callout")).to_contain_text(sample.ERROR)
    expect(page.locator(".node.blocked")).to_have_count(5)
    expect(page.locator(".timeline rect")).to_have_count(2)
    expect(page.get_by_text(sample.LOGGED)).to_be_visible()


@pytest.mark.slow
def test_every_view_keeps_text_as_text_and_fits_a_phone_in_both_schemes(page):
    page.set_viewport_size({"width": 360, "height": 700})
    run, backgrounds = sample.hostile(), set()
    for view in (["index"], ["pipeline", "orders"], ["pipeline", run.pipeline], ["run", run.pipeline, run.id]):
        page.goto(address(*view))
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("img, script, a[href^=javascript]")).to_have_count(0)
        expect(page.locator("main")).to_contain_text("orders" if "orders" in view else '<img src=x onerror="alert(1)">')
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


@pytest.mark.slow
def test_the_buttons_run_and_rerun_a_new_pipeline(page, filled):
    filled.pipeline(
        """
        pipeline = Pipeline(schedule="0 3 * * *")
        pipeline.task("greet", lambda: print("hello from the task"))
        """,
        "fresh",
    )
    page.reload()
    page.get_by_label("Run: fresh").click()
    expect(page.locator("h1 .badge")).to_have_text("healthy", timeout=60_000)
    expect(page.get_by_role("status")).to_have_count(0, timeout=60_000)
    page.locator(".columns a").click()
    page.get_by_text("Log, 1 line").click()
    expect(page.get_by_text("hello from the task")).to_be_visible()
    page.get_by_label("Run again").click()
    expect(page.locator(".columns a")).to_have_count(2, timeout=60_000)
    with connect() as db:
        second, first = history.runs(db, "fresh", 2)
    assert second.scheduled_for == first.scheduled_for
    assert json.loads(filled.cli("status", "fresh", "--json").output)["pipelines"][0]["last_run"]["id"] == second.id
