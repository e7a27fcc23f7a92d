#!/usr/bin/env python3
"""Install what the tests need, then run the linters and the tests.

python3 tests/run.py           what CI runs
python3 tests/run.py --long    the rest: Airflow, Dask, dbt and the long fault runs
python3 tests/run.py --lock    write requirements.txt from pyproject.toml, and stop
python3 tests/run.py --setup   install, and stop
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / ".venv/bin"
CONDA = ROOT / ".tools/conda"
# A program, and the package that has it.
DEBIAN = {
    "pg_ctlcluster": "postgresql",
    "pgbouncer": "pgbouncer",
    "mariadbd": "mariadb-server",
    "Rscript": "r-base-core",
    "chromium": "chromium",
    "node": "nodejs",
    "git": "git",
}
CONDA_FORGE = {"act": "act", "actionlint": "actionlint", "mongod": "mongodb", "weed": "seaweedfs"}


def run(*command):
    print("+", *command, flush=True)
    if code := subprocess.run(list(map(str, command)), cwd=ROOT).returncode:
        sys.exit(code)


def lacking(programs):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(CONDA / "bin")])
    return [package for program, package in programs.items() if not shutil.which(program, path=path)]


def install_python_packages():
    if not (BIN / "uv").exists():
        run(sys.executable, "-m", "venv", ROOT / ".venv")
        run(BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    pinned = ["-r", "requirements.txt", "-r", "tests/requirements.txt"]
    run(BIN / "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", BIN / "python", *pinned, "-e", ".")


def install_servers():
    """Outside CI, the tests of a server that cannot be installed here are skipped."""
    if (packages := lacking(DEBIAN)) and shutil.which("apt-get"):
        apt = ["sudo"] * (os.geteuid() != 0) + ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "--yes", "--no-install-recommends", *packages)
    conda = shutil.which("micromamba") or shutil.which("conda")
    if lacking(CONDA_FORGE) and conda:
        channel = ["--override-channels", "--channel", "conda-forge"]
        run(conda, "create", "--yes", "--quiet", "--prefix", CONDA, *channel, *CONDA_FORGE.values())
    if left := lacking(DEBIAN | CONDA_FORGE):
        print(f"Not installed, for want of apt-get, or of micromamba or conda: {', '.join(left)}")


def main(flags):
    if flags - {"--long", "--lock", "--setup"}:
        sys.exit(__doc__)
    install_python_packages()
    if "--lock" in flags:
        pin = ["--quiet", "--universal", "--python-version", "3.11", "--no-annotate"]
        header = ["--custom-compile-command", "python3 tests/run.py --lock"]
        return run(BIN / "uv", "pip", "compile", *pin, *header, "pyproject.toml", "--output-file", "requirements.txt")
    install_servers()
    if "--setup" in flags:
        return None
    pytest = [BIN / "pytest", "-q", "--numprocesses", "3"]
    if "--long" in flags:
        return run(*pytest, "-m", "long", "--maxschedchunk", "1", "-rPfE")
    run(BIN / "ruff", "check", ".")
    run(BIN / "ruff", "format", "--check", ".")
    run(BIN / "mypy")
    return run(*pytest, "-m", "not long", "--dist", "loadfile", "--durations", "10")


if __name__ == "__main__":
    main(set(sys.argv[1:]))
