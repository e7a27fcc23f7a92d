import re

from tests.support.servers import ROOT


def test_the_examples_run(pg_project):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/database.md").read_text(), re.DOTALL)
    for example, amount in zip(examples, ("2", "2.50"), strict=True):
        pg_project.write("orders.csv", f"ID,Country,Amount\n1,NO,{amount}\n2,NO,1\n")
        pg_project.pipeline(example)
        pg_project.run()
    assert pg_project.query("select count(*) from order_versions where _valid_to is null") == [(2,)]
    assert pg_project.query("select * from revenue") == [("NO", 3.5)]
