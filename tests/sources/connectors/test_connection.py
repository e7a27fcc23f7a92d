import os
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from cronload.cli.airbyte import airbyte
from cronload.core.contracts import Checkpoint
from cronload.core.errors import CronloadError
from cronload.core.fingerprint import fingerprint
from cronload.sources.airbyte import Airbyte
from cronload.sources.connectors import programs
from tests.sources.connectors.stubs import STUB, context, control, failure, read, record, state
from tests.support.servers import wait_until

SECRET = {"type": "string", "airbyte_secret": True}


def declared(folder, text):
    (folder / "connection.yaml").write_bytes(text.encode())
    return Airbyte(folder / "connection.yaml", "a")


def test_the_config_gets_its_secrets_and_the_specs_types(stub, monkeypatch):
    for name, value in {"PORT": "5432", "KEY": "a: b\n${PORT}", "OTHER_SECRET": "hush", "PIP_INDEX_URL": "x"}.items():
        monkeypatch.setenv(name, value)
    stub.specify(port={"type": "integer"}, ssl={"type": "boolean"}, account={"type": "string"})
    stub.configure(
        '{port: "${PORT}", keys: ["k ${KEY}", "$${KEPT}"], ssl: yes, account: 12, at: 2030-01-01, in: NO, z: 010}'
    )
    assert stub.source().secrets() == ["PORT", "KEY", "STATE_KEY"]
    read(stub.source())
    [call] = stub.calls()
    assert call["config"] == {
        "port": 5432,
        "keys": ["k a: b\n${PORT}", "${KEPT}"],
        "ssl": True,
        "account": "12",
        "at": "2030-01-01",
        "in": "NO",
        "z": "010",
    }
    assert not {"OTHER_SECRET", "KEY", "PIP_INDEX_URL"} & set(call["env"])
    assert (call["env"]["DO_NOT_TRACK"], call["env"]["SENTRY_DSN"]) == ("1", "")
    monkeypatch.delenv("KEY")
    assert "The secret KEY is not set" in str(failure(stub.source()))


def test_the_fingerprint_follows_the_config_but_not_credentials_or_the_version(tmp_path):
    def digest(image="x:1.0", repo="a/b", token="${ONE}", start="", more=""):
        text = f"{start}source:\r\n  docker_image: airbyte/source-{image}\r\n  streams: a, b\r\n  config:\r\n"
        return fingerprint(declared(tmp_path, f"{text}    repo: {repo}\r\n    api_key: {token}\r\n{more}"))

    same = [digest(image="x:2.0"), digest(token="literal"), digest(start="\ufeff", more="destination: {a: '${B}'}")]
    assert set(same) == {digest()}
    assert len({digest(), digest(repo="a/c"), digest(image="y:1.0")}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no connector"),
        ("source:\n\tpassword: hunter2", "line 2: it is not valid YAML"),
        ("source: {executable: x, confg: {}}", "Did you mean 'config'"),
        ("source: {executable: x, config: [1]}", "`name: value` lines"),
        ("source: {executable: x, python: 3.10}", "takes text"),
        ("source: {executable: 'x ${KEY}'}", "only under `config`"),
        ("source: {executable: x, config: {key: GCP_SECRET(projects/p)}}", "GCP_SECRET"),
        ("source: {docker_image: x, run_with: podman}", "pypi, docker"),
        ("source: {docker_image: --privileged}", "not the name of an image"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    with pytest.raises(CronloadError, match=message) as caught:
        declared(tmp_path, text)
    assert "connection.yaml" in str(caught.value) and "hunter2" not in str(caught.value)


def test_a_missing_file_or_program_is_named(tmp_path):
    with pytest.raises(CronloadError, match="There is no file"):
        Airbyte(tmp_path / "none.yaml", "a")
    assert "There is no file none.yaml" in str(failure(declared(tmp_path, "source: {manifest: none.yaml}")))
    assert "no-such-source could not be started" in str(
        failure(declared(tmp_path, "source: {executable: no-such-source}"))
    )


def test_a_rotated_token_outlives_a_failed_run_until_someone_signs_in_again(stub, monkeypatch):
    monkeypatch.setenv("STATE_KEY", "a key")
    stub.configure("{site: old, auth: {refresh_token: first}}")
    rotated = {"refresh_token": "second", "access_token": "brief", "token_expiry_date": "2030"}
    stub.plays(control(site="old", auth=rotated), '{"type":"RECORD"', ["exit", 1])
    vault = {}
    failure(stub.source(), vault=vault)
    stub.plays()
    for config in ("{site: new, auth: {refresh_token: first}}", "{auth: {refresh_token: third}}"):
        stub.configure(config)
        read(stub.source(), vault=vault)
    assert [call["config"] for call in stub.calls()[1:]] == [
        {"site": "new", "auth": rotated},
        {"auth": {"refresh_token": "third"}},
    ]


def test_a_token_that_was_still_unread_when_time_ran_out_is_stored(stub, tmp_path):
    stub.configure("{refresh_token: first}")
    stub.plays(
        state("a", n=1),
        ["sleep", 0.1],
        control(refresh_token="second"),
        ["child", str(tmp_path / "sent")],
        ["sleep", 60],
    )
    vault = {}
    items = stub.source().read(context(vault=vault))
    next(item for item in items if isinstance(item, Checkpoint))
    wait_until((tmp_path / "sent").exists)
    items.close()
    assert "second" in str(vault)


def test_only_a_rotation_needs_somewhere_to_be_stored(stub):
    stub.configure("{refresh_token: first-one, repo: x}")
    moved = control(credentials={"refresh_token": "first-one", "access_token": "brief"}, repos=["x"])
    stub.answer(discover=[moved, *stub.steps["discover"]])
    read(stub.source())
    assert stub.calls()[0]["config"]["repos"] == ["x"]
    stub.plays(control(refresh_token="second-one"))
    failed = failure(stub.source())
    assert "could not be stored. The secret STATE_KEY is not set" in str(failed)
    assert "second-one" not in str(failed) + failed.private


@pytest.fixture
def docker(stub, tmp_path, monkeypatch):
    """A stand-in that follows the mount and runs the stub. The real client is not on the PATH."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").write_text(f"""#!{sys.executable} -SE
import os, shlex, sys
words = sys.argv[1:]
print(*words, file=open({str(tmp_path / "docker.log")!r}, "a"), flush=True)
if words[0] == "run":
    outside, inside = words[words.index("-v") + 1].split(":")
    image = next(number for number, word in enumerate(words) if "/source-" in word)
    assert not any(outside in word for word in words[image:])
    command = shlex.split({stub.command!r}) + [word.replace(inside, outside, 1) for word in words[image + 1 :]]
    os.execv(command[0], command)
""")
    (tmp_path / "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "docker.log"


@pytest.fixture
def index(stub, tmp_path, monkeypatch):
    """Installers see nothing but airbyte-source-stub 1.2, which runs the stub."""
    main = f"import runpy, sys\ndef run(): sys.argv.insert(1, {str(stub.script)!r}); runpy.run_path({str(STUB)!r})"
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: airbyte-source-stub\nVersion: 1.2\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nsource-stub = source_stub:run\n",
        "RECORD": "",
    }
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels/airbyte_source_stub-1.2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("source_stub.py", main)
        for name, text in about.items():
            wheel.writestr(f"airbyte_source_stub-1.2.dist-info/{name}", text)
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = [{str(tmp_path / 'wheels')!r}]")
    settings = {"UV_CONFIG_FILE": tmp_path / "uv.toml", "UV_NO_CACHE": 1, "CRONLOAD_CACHE": tmp_path / "cache"}
    for name, value in (settings | {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path / "wheels"}).items():
        monkeypatch.setenv(name, str(value))
    return tmp_path / "cache"


def test_docker_runs_other_images_and_removes_its_container(stub, docker, tmp_path):
    stub.plays(record("a", id=1))
    assert read(declared(tmp_path, "source: {docker_image: 'acme/source-x:1', config: {password: hush-1}}")).ids == [1]
    run, remove = (line.split() for line in docker.read_text().splitlines()[-2:])
    assert remove == ["rm", "--force", run[run.index("--name") + 1]]
    assert "hush-1" not in docker.read_text()


def test_docker_runs_a_version_that_is_not_on_the_index(stub, docker, index, tmp_path):
    read(declared(tmp_path, "source: {docker_image: 'airbyte/source-stub:9'}"))
    assert "airbyte/source-stub:9 read" in docker.read_text()
    failed = failure(declared(tmp_path, "source: {docker_image: 'airbyte/source-stub:9', run_with: pypi}"))
    assert "airbyte-source-stub==9 could not be installed" in str(failed)


def test_an_environment_is_built_once_and_a_half_built_one_again(index, monkeypatch):
    built, commands = [], programs._install_commands
    monkeypatch.setattr(programs, "_install_commands", lambda *given: built.append(1) or commands(*given))
    with ThreadPoolExecutor() as pool:
        [home] = set(pool.map(programs.install, [["airbyte-source-stub==1.2"]] * 3, [""] * 3))
    assert len(built) == 1
    for name in ("ready", "bin/source-stub"):
        (home / name).unlink()
    assert (programs.install(["airbyte-source-stub==1.2"], "") / "bin/source-stub").exists()


@pytest.mark.slow
def test_pip_installs_where_there_is_no_uv(stub, docker, index, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "uv", None)
    stub.plays(record("a", id=1))
    assert read(declared(tmp_path, "source: {pip: airbyte-source-stub==1.2}")).ids == [1]
    assert list(index.glob("*/bin/pip"))


def test_create_writes_a_pinned_file_and_the_cache_learns_no_secret(stub, docker, index, tmp_path, monkeypatch):
    forms = [
        {"title": "Token", "required": ["token"], "properties": {"kind": {"const": "token"}, "token": SECRET}},
        {"title": "Password", "required": ["password"], "properties": {"password": SECRET}},
    ]
    options = {"auth": {"type": "object", "oneOf": forms}, "size": {"type": "integer", "default": 5}}
    options["site"] = {"type": "string", "description": 'See <a href="https://x.example">this</a>.\nevil: true'}
    spec = {"required": ["auth", "site"], "properties": options}
    stub.answer(spec=[{"type": "SPEC", "spec": {"connectionSpecification": spec}}])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOP_TOKEN", "Marker-token-1")
    command = ["create", "shop", "--source", "airbyte/source-stub"]
    assert CliRunner().invoke(airbyte, command, catch_exceptions=False).exit_code == 0
    text = Path("connections/shop.yaml").read_text()
    assert all(
        part in text for part in ('source-stub:1.2"', "# size: 5", "this (https://x.example)", "${SHOP_PASSWORD}")
    )
    read(Airbyte("connections/shop.yaml", "a"))
    assert stub.calls()[0]["config"] == {"auth": {"kind": "token", "token": "Marker-token-1"}}
    files = (Path(folder, name) for folder, _, names in os.walk(index) for name in names)
    assert not any(b"Marker-token-1" in file.read_bytes() for file in files if not file.is_symlink())
    assert "exists already" in str(CliRunner().invoke(airbyte, command).exception)
