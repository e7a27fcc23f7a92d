"""Other programs, each installed once in an environment of its own, with its telemetry off."""

import subprocess
import sys

from tests.support.servers import ROOT

AIRFLOW = ("apache-airflow>=3,<4", "sqlalchemy<2.1")


def environment(name, *packages):
    """The Python of a virtual environment that holds these packages and nothing of the developer's."""
    folder, uv = ROOT / ".tools/environments" / name, [sys.executable, "-m", "uv", "--quiet"]
    stamp = folder / "packages.txt"
    wanted = repr(packages) + (ROOT / "requirements.txt").read_text() * ("-e" in packages)
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *packages], check=True)
        stamp.write_text(wanted)
    return folder / "bin/python"


def airflow_settings(home, dags):
    return {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "SCARF_ANALYTICS": "false",
    }
