"""Input past each stated limit, at its real size, is refused before it takes much time or memory."""

import gzip
import io
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.web import Response, serve

pytestmark = pytest.mark.slow
MOST_SECONDS, MOST_MEGABYTES, MB = 60, 600, 2**20
# A process inherits its parent's peak memory, so the run gets a small parent.
CAPPED = f"""
import resource, subprocess, sys
run = subprocess.run([sys.executable, "-m", "cronload", "run"], stderr=subprocess.STDOUT, timeout={MOST_SECONDS})
print(run.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def packed(start, filler, megabytes):
    """Gzip files can be joined, so this never holds what it unpacks to."""
    return gzip.compress(start) + gzip.compress(filler * (MB // len(filler))) * megabytes


def packed_parquet():
    value, out = pa.table({"a": ["x" * 10 * MB]}), io.BytesIO()
    with pyarrow.parquet.ParquetWriter(out, value.schema, compression="zstd") as writer:
        for _ in range(20):
            writer.write_table(value)
    return out.getvalue()


FILES = {
    "bomb.csv.gz": (lambda: packed(b"a\n", b"1\n", 1000), "over 500 times its size"),
    "bomb.parquet": (packed_parquet, "over 500 times its size"),
    "cell.csv.gz": (lambda: packed(b'a\n1\n"', b"x", 120), "is over 64 MB"),
    "cell.jsonl.gz": (lambda: packed(b'{"a":"', b"x", 120), "is over 64 MB"),
    "deep.json": (lambda: b"[" * 20 * MB, "nested too deeply"),
    "wide.csv": (lambda: ",".join(f"c{n}x" for n in range(20_000)), "more than 1,500 columns"),
    "wide.jsonl": (lambda: "".join(f'{{"c{n}x": 1}}\n' for n in range(1_000_000)), "more than 1,500 columns"),
}


def capped_run(project, source):
    project.pipeline(f"pipeline.extract('t', sources.{source}).load(destinations.Database('t', mode='replace'))")
    done = subprocess.run([sys.executable, "-c", CAPPED], cwd=project.folder, env=project.env, capture_output=True)
    assert done.returncode == 0 and b"Traceback" not in done.stdout, done
    code, kilobytes = map(int, done.stderr.split())
    assert kilobytes < MOST_MEGABYTES * 1024
    return code, done.stdout.decode()


@pytest.mark.parametrize("name", FILES)
def test_a_file(project, name):
    make, refusal = FILES[name]
    project.write(name, make())
    code, output = capped_run(project, f"Files({name!r})")
    assert code == 1 and refusal in output, output


def test_a_reply(project):
    reply = Response(packed(b"[", b" ", 5000), headers={"Content-Encoding": "gzip"})
    with serve(lambda request: reply) as server:
        code, output = capped_run(project, f"Rest({server.url!r})")
    assert code == 1 and "256 MB" in output, output


def test_an_object_keyed_by_ids_is_one_column(project):
    project.write("t.jsonl", "".join(json.dumps({"id": n, "seen": {f"u{n:06}": 1}}) + "\n" for n in range(200_000)))
    code, output = capped_run(project, "Files('t.jsonl')")
    assert code == 0, output
    assert project.query("select name from pragma_table_info('t')") == [("id",), ("seen",)]
