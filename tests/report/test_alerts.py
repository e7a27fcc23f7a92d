import socket
import ssl
import subprocess
from dataclasses import replace
from urllib.parse import quote

import pytest

from cronload.core.errors import CronloadError
from cronload.report import alerts, channels
from cronload.report import publish as publishing
from tests.report.sample import hostile, outcome
from tests.support import smtp
from tests.support.servers import free_port, program
from tests.support.web import Response, serve


def publish(*outcomes):
    """As a new process would, which knows only what the database holds."""
    publishing._told_here.clear()
    return publishing.publish(list(outcomes), remembered=[run.pipeline for run in outcomes])


def subjects(inbox):
    return [mail["Subject"].removeprefix("[cronload] ") for mail in inbox.mails]


@pytest.fixture
def web(monkeypatch):
    with serve(lambda request: "ok") as server:
        monkeypatch.setenv("ALERT_WEBHOOK_URL", f"{server.url}/hook-Marker-1")
        monkeypatch.setenv("HEARTBEAT_URL", f"{server.url}/beat-Marker-2")
        yield server


def test_one_mail_covers_every_failure_of_a_run(inbox):
    first = replace(outcome("orders", "failed", error="No such table."), url="https://ci.example/runs/7")
    first.tasks[0].log = ["a private row"]
    assert publish(first, outcome("fine"), outcome("leads", "failed")) == []
    assert subjects(inbox) == ["orders failed, leads failed"]
    assert inbox.envelopes[0].rcpt_tos == smtp.RECIPIENTS
    for body in (smtp.text(inbox.mails[0]), smtp.html(inbox.mails[0])):
        assert "Task fetch (pipelines/orders.py:7): No such table." in body and "https://ci.example/runs/7" in body
        assert "private" not in body


def test_a_lasting_failure_is_told_once_a_day_and_its_recovery_once(inbox):
    for ago in range(50, 20, -3):
        publish(outcome(status="failed", ago=ago, error=f"Row {ago} is bad."))
    publish(outcome(status="failed", ago=20, task="load"))
    publish(outcome(ago=3, trigger="backfill"))
    assert subjects(inbox) == ["orders failed", "orders is still failing", "orders failed"]
    publish(outcome(ago=2))
    publish(outcome(ago=1))
    assert subjects(inbox)[3:] == ["orders recovered"]


def test_a_stream_that_flaps_is_told_once(inbox):
    for minute in range(6):
        publish(outcome(status=["failed", "ok"][minute % 2], ago=2 - minute / 60, trigger="follow"))
    publish(outcome(trigger="follow"))
    assert subjects(inbox) == ["orders failed", "orders recovered"]


@pytest.mark.parametrize(
    ("counts", "flagged"),
    [
        ([90_000, *[900, 1100] * 4, 10_000], 1),
        ([*[900, 1100] * 4, 0, 0, 0, 0], 2),
        ([0, 3, 0, 9, 0, 0, 1, 0, 40], 0),
        ([1000, 1000, 5], 0),
    ],
)
def test_a_row_count_far_from_its_history_is_flagged(inbox, counts, flagged):
    for number, count in enumerate(counts):
        publish(outcome(ago=50 - number, read=count))
    assert subjects(inbox) == ["orders has an unusual row count"] * flagged
    assert all("where it usually reads 900 to 1,100" in smtp.text(mail) for mail in inbox.mails)


def test_foreign_text_stays_text(inbox, web):
    run = hostile()
    run.pipeline = "=?utf-8?q?=0ABcc:_x?= <!channel> @here " + run.pipeline
    assert publish(run) == []
    (mail,), (post,) = inbox.mails, web.requests
    assert mail["Subject"].isprintable() and mail["Bcc"] is None
    assert "&lt;img src=x" in smtp.html(mail) and "<img" not in smtp.html(mail) and "javascript" not in smtp.html(mail)
    assert "&lt;!channel&gt;" in post.json()["text"] and "@here" not in post.json()["text"]


def test_a_broken_channel_stops_no_other_and_shows_no_secret(inbox, web):
    inbox.password = "another"
    (problem,) = publish(outcome(status="failed"))
    assert "by mail" in problem and "refused the user or password" in problem and "Marker" not in problem
    assert "It broke." in web.requests[0].json()["text"]


def test_an_alert_that_reached_nobody_is_sent_by_the_next_run(inbox, web):
    inbox.unknown, web.handler = set(smtp.RECIPIENTS), lambda request: Response(request.path, 404)
    problems = publish(outcome(status="failed", ago=2))
    assert len(problems) == 2 and "Marker" not in str(problems) and "team.example" not in str(problems)
    inbox.unknown = {smtp.RECIPIENTS[0]}
    assert "refused 1 of the addresses" in publish(outcome(status="failed", ago=1))[0]
    assert publish(outcome(status="failed")) == []
    assert subjects(inbox) == ["orders failed"]


def test_a_silent_database_does_not_hold_up_the_mail(inbox, monkeypatch):
    monkeypatch.setattr(publishing, "PATIENCE", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("DATABASE_URL", f"postgresql://loader@127.0.0.1:{silent.getsockname()[1]}/db")
        (problem,) = publish(outcome(status="failed"))
    assert "history could not be stored" in problem and "within 0.2 s" in problem
    assert subjects(inbox) == ["orders failed"]


def test_a_pipeline_that_is_not_remembered_needs_no_database(inbox, tmp_path):
    for _ in range(2):
        assert publishing.publish([outcome(status="failed")], remembered=[]) == []
    assert len(inbox.mails) == 1 and not list(tmp_path.iterdir())


def test_the_heart_beats_unless_something_failed(web):
    publish()
    publish(outcome(ago=1))
    publish(outcome(status="failed"))
    assert [request.path for request in web.requests] == ["/beat-Marker-2", "/beat-Marker-2", "/hook-Marker-1"]


def test_probes_tell_nobody_and_find_faults(inbox, web):
    web.handler = lambda request: Response("no_text", 400)
    probes = alerts.probes()
    for probe in probes.values():
        probe()
    assert inbox.sign_ins and not inbox.mails
    assert [(request.path, request.body) for request in web.requests] == [("/hook-Marker-1", b"{}"), ("/", b"")]
    inbox.unknown, web.handler = {smtp.RECIPIENTS[1]}, lambda request: Response("no_service", 404)
    for name, setting in (("mail", "ALERT_EMAIL"), ("webhook", "ALERT_WEBHOOK_URL")):
        with pytest.raises(CronloadError, match=setting):
            probes[name]()


@pytest.mark.parametrize("escaped", [False, True])
def test_settings_as_people_type_them(inbox, monkeypatch, escaped):
    inbox.password = "p@ss/w:rd?#1 x"
    password = quote(inbox.password, safe="") if escaped else inbox.password
    monkeypatch.setenv("SMTP_URL", f"smtp://me@x.example:{password}@127.0.0.1:{inbox.port}?from=etl+1@x.example")
    monkeypatch.setenv("ALERT_EMAIL", "Data Team <a@x.example>; b@x.example c@x.example,\nd@x.example,")
    assert publish(outcome(status="failed")) == []
    assert inbox.sign_ins == [("me@x.example", inbox.password)] and inbox.envelopes[0].mail_from == "etl+1@x.example"
    assert inbox.envelopes[0].rcpt_tos == [f"{name}@x.example" for name in "abcd"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SMTP_URL", "mail-Marker", "SMTP_URL is not a mail server's address"),
        ("SMTP_URL", "", "SMTP_URL is not set"),
        ("SMTP_URL", "smtp://127.0.0.1:{}", "cannot be reached"),
        ("ALERT_EMAIL", "nobody", "not a list of addresses"),
        ("ALERT_EMAIL", "", "ALERT_EMAIL is not set"),
    ],
)
def test_a_bad_setting_is_named(inbox, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value.format(free_port()))
    (problem,) = publish(outcome(status="failed"))
    assert message in problem and "Marker" not in problem


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
def test_a_password_goes_only_over_verified_tls(inbox, monkeypatch, scheme, option):
    monkeypatch.setattr(channels, "_LOOPBACK", ())
    assert "does not offer TLS" in publish(outcome(status="failed"))[0] and not inbox.sign_ins
    request = (
        "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([program("openssl"), *request.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    with smtp.smtp_server(**{option: context}) as server:
        monkeypatch.setenv("SMTP_URL", server.url.replace("smtp", scheme, 1))
        assert "not trusted" in publish(outcome(status="failed"))[0] and not server.sign_ins
        monkeypatch.setenv("SSL_CERT_FILE", "cert")
        assert publish(outcome(status="failed")) == [] and len(server.mails) == 1
