"""A file for Airflow's DAG folder. Airflow decides when the pipeline runs; cronload keeps the cursors."""

import os

from cronload.engine.airflow import dag

commits = dag(os.environ["ETL_REPOSITORY"], "commits", python=os.environ["ETL_PYTHON"], schedule="17 3 * * *")
