"""Markers go through every source, failure path and report, and are then searched for everywhere."""

import base64
import json
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from urllib.parse import quote, quote_plus

import pytest

from tests.support import mariadb, mongo, servers, smtp
from tests.support.github import github_server
from tests.support.web import Response, serve

pytestmark = pytest.mark.slow
SECRET, MASK_KEY = "sEcReT+marker/9f2=x", "mask-key-marker-5b1e77aa"
PATH_SECRET = "hook-marker-77c1d2"
MASKED = "masked.marker@example.com"  # in columns that are masked, so it may be nowhere
VALUE = "ValueMarker4417"  # in a column that is loaded, so it may be in the tables alone
CURSOR = "2019-07-06T05:04:03"
ROWS = [
    {"id": n, "email": MASKED, "owner": {"phone": MASKED, MASKED: 1}, "note": VALUE, "at": f"{CURSOR}Z"} for n in (1, 2)
]
FLAT = [{**row, "owner": json.dumps(row["owner"])} for row in ROWS]
SAFE = ".mask('email', 'hash').drop('owner')"

CONNECTOR = f"""
import json, sys
rows, arguments = {ROWS!r}, sys.argv[1:]
config = json.load(open(arguments[arguments.index("--config") + 1])) if "--config" in arguments else {{}}
def say(**message):
    print(json.dumps(message))
print("signing in with", config, rows, file=sys.stderr)
schema = {{"type": "object", "properties": {{"id": {{"type": "integer"}}}}}}
if arguments[0] == "spec":
    say(type="SPEC", spec={{"connectionSpecification": {{}}}})
elif arguments[0] == "check":
    say(type="CONNECTION_STATUS", connectionStatus=dict(status="FAILED", message=f"Refused {{config['token']}}"))
elif arguments[0] == "discover":
    stream = dict(name="s", json_schema=schema, supported_sync_modes=["full_refresh"])
    say(type="CATALOG", catalog={{"streams": [stream]}})
elif "--discover" in arguments:
    say(streams=[dict(stream="s", tap_stream_id="s", schema=schema, metadata=[])])
else:
    for row in rows:
        say(type="RECORD", record=dict(stream="s", data=row) if arguments[0] == "read" else row, stream="s")
    if config.get("fail"):
        say(type="TRACE", trace=dict(type="ERROR", error=dict(message=f"Bad {VALUE} {{rows}} {{config['token']}}")))
        sys.exit(1)
"""
FAILURES = {
    "check": ".check(\"note = 'other'\")",
    "unique": ".check(unique='email')",
    "cast": ".cast(email='integer')",
    "sql": ".sql('select *, email::integer as n from this')",
    "sql_error": ".sql('select *, error(email)::integer as n from this')",
    "sql_json": ".sql('select *, json(note) as n from this')",
    "sql_time": ".sql(\"select *, strptime(note, '%Y') as n from this\")",
    "map": ".map(lambda row: int(row['email']))",
    "map_key": ".map(lambda row: {}[row['note']])",
    "map_batches": ".map_batches(lambda batch: batch['email'].cast('int64'))",
    "map_frame": ".map_frame(lambda frame: frame.astype(int))",
    "missing": ".select('nothing')",
}
TABLES = {
    "number": "note bigint",
    "check": "note text check (note = '')",
    "unique": "note text unique",
    "not_null": "other text not null",
    "short": "note varchar(3)",
    "foreign": "note text references parents",
}


def forms(marker):
    encoded = (base64.b64encode(marker.encode()[start:]).decode()[:-4] for start in range(3))
    return {marker, quote(marker, safe=""), quote_plus(marker), *encoded}


def leaks(places, *markers):
    wanted = [form for marker in markers for form in forms(marker)]
    lines = ((name, line) for name, text in places.items() for line in text.splitlines())
    return [(name, line) for name, line in lines if any(form in line for form in wanted)]


def api(request):
    if "echo" in request.path:
        return Response({"error": f"{request.target} {dict(request.headers)} {ROWS}"}, int(request.path[-3:]))
    return ROWS


def readers(project, stack, web):
    """Every source, as (its code, whether it should fail)."""
    maria, documents = stack.enter_context(mariadb.mariadb_server()), stack.enter_context(mongo.mongo_server())
    project.env["MYSQL_URL"], (project.env["MONGO_URL"], collections) = maria.new_database(), documents.new_database()
    project.env["PG_URL"] = project.source_database
    collections.t.insert_many([dict(row) for row in ROWS])
    create = "create table t (id int primary key, email text, owner text, note text)"
    with closing(sqlite3.connect(project.folder / "inputs/source.db", isolation_level=None)) as embedded:
        for run in (embedded.execute, *(lambda sql, u=u, q=q: q(project.env[u], sql) for u, q in QUERIES.items())):
            run(create)
            run("insert into t values (1, '{email}', '{owner}', '{note}')".format(**FLAT[0]))
    project.write("inputs/rows.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS))
    project.write("inputs/ragged.csv", f"id,email,owner\n1,a,b\n2,{MASKED},{VALUE},{MASKED}\n3,a,b\n")
    project.write("inputs/whole.csv", f"id,email,owner\n1,{MASKED},{VALUE}\n")
    project.write("inputs/broken.jsonl", json.dumps(ROWS[0])[:-9] + "\n")
    project.write("inputs/connector.py", CONNECTOR)
    for name, fail in (("good", False), ("bad", True)):
        source = {"executable": f"{sys.executable} inputs/connector.py", "config": {"token": "${KEY}", "fail": fail}}
        project.write(f"connections/{name}.yaml", json.dumps({"source": source}))
    git = ["git", "-C", project.folder / "inputs", "-c", "user.name=A", "-c", f"user.email={MASKED}"]
    for command in (["init"], ["commit", "--allow-empty", "--message", f"{VALUE} by {MASKED}"]):
        subprocess.run([*git, *command], check=True, capture_output=True, env=project.env)
    keyed = "auth=sources.ApiKey(secret('KEY'), param='key'), cursor='at', key='id', cursor_param='since'"
    good = [
        "Files('inputs/rows.jsonl', incremental=True)",
        "Files(secret('FILE_URL'), format='json', incremental=True)",
        f"Rest('{web.url}/rows', {keyed})",
        "Rest(secret('FILE_URL'), auth=sources.Basic('someone', secret('KEY')))",
        *(
            f"Database('t', url={url})"
            for url in ("secret('PG_URL')", "secret('MYSQL_URL')", "'sqlite:///inputs/source.db'")
        ),
        "Mongo('t', url=secret('MONGO_URL'))",
        "Python(lambda: json.loads(open('inputs/rows.jsonl').readline()), cursor='at', key='id')",
        *(f"{kind}('connections/good.yaml', 's')" for kind in ("Airbyte", "Singer")),
    ]
    bad = [
        "Files('inputs/ragged.csv')",
        "Files('inputs/broken.jsonl')",
        "Files('inputs/*.csv')",
        "Git('inputs', branch='nothing')",
        "Files(secret('FILE_URL').within('{}/echo/404'), format='csv')",
        *(f"Rest('{web.url}/echo/{status}', {keyed})" for status in (200, 400, 401, 500)),
        f"Rest('{web.url}/rows', records='nothing')",
        f"Rest('{web.url}/rows', cursor='email')",
        "Database(query='select note::int from t', url=secret('PG_URL'))",
        "Database(query='select extractvalue(1, concat(0x7e, note)) from t', url=secret('MYSQL_URL'))",
        *(
            f"{kind}('t', url=secret('{url}').within('{{}}x'))"
            for kind, url in (("Database", "PG_URL"), ("Mongo", "MONGO_URL"))
        ),
        "Python(lambda: int(open('inputs/rows.jsonl').readline()))",
        *(f"{kind}('connections/bad.yaml', 's')" for kind in ("Airbyte", "Singer")),
    ]
    return good, bad


QUERIES = {"PG_URL": servers.query, "MYSQL_URL": mariadb.query}


def write_pipelines(project, good, bad):
    """Returns the names of those that should succeed, and of those that should fail."""

    def write(name, source=good[0], verbs="", destination=None):
        destination = destination or f"Database('{name}', mode='merge', key='id')"
        body = f"import json\npipeline.extract('rows', sources.{source}){verbs}.load(destinations.{destination})"
        project.pipeline(body, name)
        return name

    project.query("create table parents (id text primary key)")
    for name, column in TABLES.items():
        project.query(f"create table bad_table_{name} (id bigint primary key, {column})")
    succeed = [write(f"good_{number}", source, SAFE) for number, source in enumerate(good)]
    succeed.append(write("good_rejects", verbs=".check('id = 1', on_fail='reject')" + SAFE))
    succeed.append(write("good_scrub", verbs=".scrub_emails()"))
    succeed.append(write("good_files", verbs=SAFE, destination="Files('lake', format='jsonl', commit=True)"))
    for name, source in {"github": "GitHub('acme/widgets', 'commits')", "git": "Git('inputs')"}.items():
        succeed.append(write(f"good_{name}", source, ".scrub_emails().rename(sha='id')"))
    fail = [write(f"bad_{number}", source, SAFE) for number, source in enumerate(bad)]
    fail += [write(f"bad_{name}", "Files('inputs/rows.jsonl')", verbs + SAFE) for name, verbs in FAILURES.items()]
    fail += [write(f"bad_table_{name}", verbs=SAFE) for name in TABLES]
    fail.append(write("bad_callback", verbs=SAFE, destination="Callback(lambda rows: float(str(rows)))"))
    fail.append(write("bad_logstash", verbs=SAFE, destination="Logstash(secret('FILE_URL').within('{}/echo/400'))"))
    project.pipeline(
        "import os\npipeline.task('t', lambda: (print(os.environ), int(os.environ['KEY'])), secrets='KEY')", "bad_task"
    )
    project.pipeline(
        "pipeline.command('c', ['sh', '-c', 'env; printf $KEY | base64; exit 1'], secrets='KEY', warehouse=True)",
        "bad_command",
    )
    return succeed, [*fail, "bad_task", "bad_command"]


@pytest.mark.parametrize("how", ["run", "scripts"])
def test_no_marker_gets_out(pg_project, postgres, tmp_path, how):
    project, summary = pg_project, tmp_path / "summary.md"
    project.source_database = postgres.new_database()
    (project.folder / "inputs").mkdir()
    with ExitStack() as stack:
        web, hooks = stack.enter_context(serve(api)), stack.enter_context(serve(lambda request: "ok"))
        mailbox, github = stack.enter_context(smtp.smtp_server()), stack.enter_context(github_server(SECRET))
        github.repository().commit(f"{VALUE} by {MASKED}", email=MASKED)
        succeed, fail = write_pipelines(project, *readers(project, stack, web))
        project.env |= mailbox.env | github.env | {"KEY": SECRET, "MASK_KEY": MASK_KEY, "GITHUB_ACTIONS": "true"}
        project.env |= {"FILE_URL": f"{web.url}/{PATH_SECRET}", "ALERT_WEBHOOK_URL": f"{hooks.url}/{PATH_SECRET}"}
        project.env["GITHUB_STEP_SUMMARY"] = str(summary)
        log = (project.cli("run") if how == "run" else project.stages()).output
        commands = [
            ["run", *succeed],
            ["status"],
            ["status", "--json"],
            ["cursor", "good_2"],
            ["ui", "--export", "site"],
        ]
        commands += [["check", "--connect"], ["preview", "--rows", "5", *succeed]] if how == "run" else []
        public = {"log": log, "summary": summary.read_text()}
        public |= {" ".join(command[:2]): project.cli(*command).output for command in commands}
    statuses = dict(project.query("select pipeline, min(status) from cronload.runs group by 1"))
    assert statuses == dict.fromkeys(succeed, "ok") | dict.fromkeys(fail, "failed"), log
    public |= {
        "mail": smtp.text(mailbox.mails[0]) + smtp.html(mailbox.mails[0]),
        "webhook": hooks.requests[0].body.decode(),
    }
    public["history"] = str(project.query("select * from cronload.runs"))
    public["export"] = "".join(file.read_text() for file in project.folder.glob("site/**/*.html"))
    dump = subprocess.run([servers.program("pg_dump"), project.database], capture_output=True, text=True).stdout
    left = [file for file in project.folder.rglob("*") if file.is_file() and "inputs" not in file.parts]
    stored = {"database": dump} | {str(file): file.read_text(errors="replace") for file in left}

    assert all(public.values()) and leaks(stored, VALUE) and leaks({"inputs": CONNECTOR}, MASKED)  # the search works
    passwords = (servers.PASSWORD, mariadb.PASSWORD, mongo.PASSWORD, smtp.PASSWORD)
    assert leaks(public | stored, SECRET, MASK_KEY, PATH_SECRET, MASKED, *passwords) == []
    assert leaks(public, VALUE, CURSOR) == []
