"""to_streams_pathway.py CSV jsonl|kafka PLACE: Pathway in static mode, on two threads.

Dates, times and amounts pass through unparsed, which is less work.
"""

import os
import sys

os.environ["PATHWAY_THREADS"] = "2"

import pathway as pw
from pathway.internals import api, config

# Telemetry is switched on by a licence key or a monitoring server, and by nothing else.
settings = config.get_pathway_config()
telemetry = api.TelemetryConfig.create(
    run_id="check", license_key=settings.license_key, monitoring_server=settings.monitoring_server, graph="{}"
)
assert not (telemetry.logging_servers or telemetry.tracing_servers or settings.license_key), "telemetry is on"


class Order(pw.Schema):
    order_id: int
    customer_id: int
    name: str
    email: str
    country: str
    status: str
    quantity: int
    amount: float
    ordered_on: str
    updated_at: str


path, kind, place = sys.argv[1:]
orders = pw.io.csv.read(path, schema=Order, mode="static")
if kind == "jsonl":
    os.makedirs(place)
    pw.io.jsonlines.write(orders, f"{place}/orders.jsonl")
else:
    options = {"bootstrap.servers": place, "enable.idempotence": "true", "compression.type": "lz4"}
    keyed = orders.with_columns(key=pw.this.order_id.to_string())
    pw.io.kafka.write(keyed, options, "orders", format="json", key=keyed.key)
pw.run(monitoring_level=pw.MonitoringLevel.NONE)
