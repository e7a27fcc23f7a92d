"""A file for Airflow's DAG folder, with the repository on PYTHONPATH. Airflow decides when; cronload keeps cursors."""

import os

from cronload.engine.airflow import dag

commits = dag(os.environ["ETL_REPOSITORY"], "commits", python=os.environ["ETL_PYTHON"], schedule="17 3 * * *")
