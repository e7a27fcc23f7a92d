"""Real connectors from PyPI, each installed once under .tools, against servers on loopback."""

import json
import os
import re

import pytest

from tests.support.github import ADDRESS_DOMAIN, github_server
from tests.support.kafka import kafka_cluster
from tests.support.servers import ROOT, query
from tests.support.web import Response, serve

pytestmark = pytest.mark.slow
FAKER, FAKER_PIPELINE, SHOP, SHOP_PIPELINE = re.findall(
    r"```\w+\n(.*?)```", (ROOT / "docs/airbyte.md").read_text(), re.S
)
MANIFEST = """
version: 6.0.0
type: DeclarativeSource
check: {type: CheckStream, stream_names: [events]}
streams:
  - type: DeclarativeStream
    name: events
    primary_key: id
    schema_loader: {type: InlineSchemaLoader, schema: {type: object, properties: {code: {type: string}}}}
    retriever:
      type: SimpleRetriever
      requester:
        type: HttpRequester
        url: "{{ config['url'] }}/events"
        authenticator: {type: BearerAuthenticator, api_token: "{{ config['pin'] }}"}
      record_selector: {type: RecordSelector, extractor: {type: DpathExtractor, field_path: []}}
    incremental_sync:
      type: DatetimeBasedCursor
      cursor_field: day
      datetime_format: "%Y-%m-%d"
      start_datetime: "2020-01-01"
      start_time_option: {type: RequestOption, inject_into: request_parameter, field_name: since}
spec:
  type: Spec
  connection_specification:
    type: object
    required: [url, pin]
    properties: {url: {type: string}, pin: {type: string, airbyte_secret: true}}
"""


@pytest.fixture
def project(pg_project):
    installers = ("PIP_", "UV_", "SSL_CERT_", "REQUESTS_CA_")
    pg_project.env |= {name: value for name, value in os.environ.items() if name.startswith(installers)}
    pg_project.env |= {"CRONLOAD_CACHE": str(ROOT / ".tools/connectors"), "UV_CACHE_DIR": str(ROOT / ".tools/uv")}
    return pg_project


def test_faker_as_in_the_docs(project):
    project.write("connections/faker.yaml", FAKER)
    project.pipeline(FAKER_PIPELINE)
    project.run()
    assert project.query("select count(*), count(distinct id), count(address__city) from users") == [(100, 100, 100)]
    assert project.query("select count(*) > 50, pg_typeof(min(updated_at))::text from purchases") == [
        (True, "timestamp with time zone")
    ]


def test_the_live_commits_example(project):
    project.write("examples/live_commits.py", (ROOT / "examples/live_commits.py").read_text())
    project.write("examples/github.yaml", (ROOT / "examples/github.yaml").read_text())
    with github_server("ghp_Marker") as github, kafka_cluster() as kafka:
        repo = github.repository("acme/widgets", commits=120)
        # The example has no api_url, and would otherwise go to GitHub itself.
        file = project.folder / "examples/github.yaml"
        file.write_text(f"{file.read_text()}    api_url: {github.url}\n")
        project.env |= github.env | {"KAFKA_BROKERS": kafka.brokers}
        output = project.run("examples/live_commits.py")
        newest = repo.objects[repo.head]["commit"]["author"]["date"]
        repo.commit()
        github.requests.clear()
        output += project.run("examples/live_commits.py")
        assert {request.query["since"] for request in github.requests if request.path.endswith("/commits")} == {newest}
        sent = [message.value().decode() for message in kafka.read("commits")]
    lines = [line for file in project.folder.glob("lake/commits/*.jsonl") for line in file.read_text().splitlines()]
    stored = [row for (row,) in project.query("select to_json(commits)::text from commits")]
    for rows in (lines, stored, set(sent)):
        assert sorted(json.loads(row)["sha"] for row in rows) == sorted(repo.history())
        assert ADDRESS_DOMAIN not in "".join(rows)
    assert "Marker" not in output


def test_a_manifest_from_create_to_a_second_run(project):
    events = [{"id": 1, "day": "2021-01-01", "code": "2030-01-01"}, {"id": 2, "day": "2022-01-01", "code": None}]

    def answer(request):
        if request.headers["Authorization"] != "Bearer Marker-pin":
            return Response({}, 401)
        return [event for event in events if event["day"] >= request.query["since"]]

    project.write("manifest.yaml", MANIFEST)
    assert project.cli("airbyte", "create", "shop", "--source", "manifest.yaml").code == 0
    project.pipeline("""
        events = pipeline.extract("events", sources.Airbyte("connections/shop.yaml", "events"))
        events.load(destinations.Database("events", mode="append"))
    """)
    with serve(answer) as server:
        file = project.folder / "connections/shop.yaml"
        file.write_text(file.read_text().replace("url:", f"url: {server.url}"))
        project.run(SHOP_PIN="Marker-pin")
        events.append({"id": 3, "day": "2022-01-01", "code": None})
        project.run(SHOP_PIN="Marker-pin")
    assert server.requests[-1].query == {"since": "2022-01-01"}
    assert project.query("select id, code from events order by id") == [(1, "2030-01-01"), (2, None), (3, None)]


def test_a_singer_tap_as_in_the_docs(project, postgres):
    shop = postgres.new_database()
    query(shop, "create table orders (id bigint primary key, amount numeric, updated_at timestamptz)")
    query(shop, "insert into orders values (1, 1234567890.0123456789, '2020-01-01'), (2, 5, '2020-01-02')")
    project.write("connections/shop.yaml", SHOP)
    project.pipeline(SHOP_PIPELINE)
    project.env["SHOP_URL"] = shop.replace("postgresql:", "postgresql+psycopg2:")
    project.run()
    query(shop, "update orders set amount = 0 where id = 1; insert into orders values (3, 7, '2020-01-03')")
    project.run()
    loaded = project.query("select id, trim_scale(amount)::text from shop_orders order by id")
    assert loaded == [(1, "1234567890.0123456789"), (2, "5"), (3, "7")]  # the first lies behind the bookmark
