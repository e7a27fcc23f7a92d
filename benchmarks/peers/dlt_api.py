"""dlt_api.py commits|orders|log PLACE [--again]: an API or Git's log, merged by dlt at its fastest for dicts.

Pages come from a plain requests session and dlt's own orjson, which is less work than its REST client does.
"""

import os
import re
import subprocess
import sys

os.environ |= {
    "NORMALIZE__WORKERS": "2",
    "DATA_WRITER__FILE_MAX_ITEMS": "10000",
    "DATA_WRITER__BUFFER_MAX_ITEMS": "10000",
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
}

import dlt
import requests
from dlt.common import json

ADDRESS = re.compile(r"[\w.+\[\]-]+@[\w.-]+")
MERGE = {"disposition": "merge", "strategy": "upsert"}
session = requests.Session()


def scrub(record):
    for key, value in record.items():
        if type(value) is str:
            if "@" in value:
                record[key] = ADDRESS.sub("[email]", value)
        elif type(value) is dict:
            scrub(value)
        elif type(value) is list:
            for item in value:
                scrub(item)


@dlt.resource(primary_key="sha", write_disposition=MERGE, columns={"parents": {"data_type": "json"}})
def commits(url):
    state = dlt.current.resource_state()
    head = session.get(url, params={"per_page": 1}).json()[0]["sha"]
    url = (head != state.get("head") or "--again" in sys.argv) and f"{url}?per_page=100&sha={head}"
    while url:
        reply = session.get(url)
        page, url = json.loadb(reply.content), reply.links.get("next", {}).get("url")
        for commit in page:
            del commit["commit"]["verification"]["signature"], commit["commit"]["verification"]["payload"]
            scrub(commit)
        yield page
    state["head"] = head


@dlt.resource(primary_key="id", write_disposition=MERGE)
def orders(url):
    number = last = 1
    while number <= last:
        page = json.loadb(session.get(url, params={"page": number}).content)
        number, last = number + 1, page["total_pages"]
        yield page["items"]


@dlt.resource(name="commits", primary_key="sha", write_disposition=MERGE, columns={"parents": {"data_type": "json"}})
def log(path):
    form = "--format=" + "%x01".join(["%H", "%T", "%P", "%an", "%ae", "%aI", "%cn", "%ce", "%cI", "%B"])
    entries = subprocess.check_output(["git", "-C", path, "log", "-z", form], text=True).split("\0")[:-1]
    for start in range(0, len(entries), 10_000):
        yield [logged(*entry.split("\1")) for entry in entries[start : start + 10_000]]


def logged(sha, tree, parents, name, email, at, by, by_email, by_at, message):
    author, committer = {"name": name, "email": email, "date": at}, {"name": by, "email": by_email, "date": by_at}
    commit = {"author": author, "committer": committer, "message": message.rstrip("\n"), "tree": {"sha": tree}}
    return {"sha": sha, "commit": commit, "parents": [{"sha": parent} for parent in parents.split()]}


if __name__ == "__main__":
    destination = dlt.destinations.postgres(os.environ["DATABASE_URL"])
    pipeline = dlt.pipeline("api", destination=destination, dataset_name="public")
    resource = {"commits": commits, "orders": orders, "log": log}[sys.argv[1]]
    pipeline.run(resource(sys.argv[2]), loader_file_format="csv")
