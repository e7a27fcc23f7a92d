"""24 chains of two Python tasks that do nothing, and one that joins them."""

from airflow.sdk import DAG, task


def nothing():
    pass


with DAG("chains") as dag:
    join = task(nothing, task_id="join")()
    for n in range(24):
        task(nothing, task_id=f"a{n}")() >> task(nothing, task_id=f"b{n}")() >> join

if __name__ == "__main__":
    assert dag.test().state == "success"
