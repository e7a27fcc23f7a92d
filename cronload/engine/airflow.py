"""A pipeline as an Airflow DAG of its three stages."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from cronload.core.errors import require
from cronload.pipeline.nodes import STAGES


def dag(repository: str | Path, pipeline: str, *, python: str | Path = sys.executable, **options: Any) -> Any:
    """`options` go to Airflow's DAG. `python` has cronload's requirements, which Airflow's own need not have."""
    sdk = require("airflow.sdk", "apache-airflow")

    def run_stage(stage: str, logical_date: Any = None) -> None:
        # DAGs of one repository may overlap, so each has a work folder of its own.
        work = Path(repository, ".cronload", hashlib.sha256(pipeline.encode()).hexdigest()[:12]).resolve()
        at = ["--at", logical_date.isoformat()] if logical_date else []
        command = [str(python), "-m", "cronload", stage, *at, "--", pipeline]
        subprocess.run(command, cwd=repository, env=os.environ | {"CRONLOAD_WORK": str(work)}, check=True)

    with sdk.DAG(**{"dag_id": pipeline, "max_active_runs": 1} | options) as made:
        # As in the workflow, the later stages run after a red one, and Load reports. A stage cannot be retried alone.
        sdk.chain(*(sdk.task(run_stage, task_id=s, trigger_rule="all_done", retries=0)(s) for s in STAGES))
    return made
