"""pathway_csv_to_database.py FILE SQLITE_FILE. Pathway's MySQL writer needs a licence key, so it is not raced."""

import sys

import pathway as pw

types = dict.fromkeys(("order_id", "customer_id", "quantity"), int) | {"amount": float}
types |= dict.fromkeys(("name", "email", "country", "status", "ordered_on", "updated_at"), str)
columns = {name: pw.column_definition(dtype=dtype) for name, dtype in types.items()}
orders = pw.io.csv.read(sys.argv[1], schema=pw.schema_builder(columns), mode="static")
pw.io.sqlite.write(orders, sys.argv[2], "orders", init_mode="replace")
pw.run(monitoring_level=pw.MonitoringLevel.NONE)
