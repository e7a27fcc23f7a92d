"""An Airbyte connector and Singer tap that plays back a recording, so that a side waits for nothing but itself."""

import json
import shutil
import sys

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
COLUMNS = dict.fromkeys(["id", "customer_id", "quantity"], INTEGER) | {"amount": {"type": "number"}}
COLUMNS |= dict.fromkeys(["name", "email", "country", "status"], TEXT)
COLUMNS |= {"ordered_on": TEXT | {"format": "date"}, "updated_at": TEXT | {"format": "date-time"}}
STREAM = {
    "name": "orders",
    "json_schema": {"type": "object", "properties": COLUMNS},
    "supported_sync_modes": ["full_refresh", "incremental"],
    "source_defined_cursor": True,
    "default_cursor_field": ["id"],
    "source_defined_primary_key": [["id"]],
}
ANSWERS = {
    "spec": {"type": "SPEC", "spec": {"connectionSpecification": {"type": "object", "properties": {"path": TEXT}}}},
    "check": {"type": "CONNECTION_STATUS", "connectionStatus": {"status": "SUCCEEDED"}},
    "discover": {"type": "CATALOG", "catalog": {"streams": [STREAM]}},
}

SINGER = {"stream": "orders", "schema": STREAM["json_schema"], "key_properties": []}

if "--discover" in sys.argv:
    print(json.dumps({"streams": [SINGER | {"tap_stream_id": "orders", "metadata": []}]}))
elif sys.argv[1] in ("read", "--config"):
    if sys.argv[1] != "read":
        print(json.dumps({"type": "SCHEMA", **SINGER}), flush=True)
    with open(sys.argv[sys.argv.index("--config") + 1]) as config, open(json.load(config)["path"], "rb") as recording:
        shutil.copyfileobj(recording, sys.stdout.buffer, 2**20)
else:
    print(json.dumps(ANSWERS.get(sys.argv[1], {})))
