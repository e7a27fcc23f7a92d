"""A real S3 server, seaweedfs, on loopback."""

import json
import os
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

from pyarrow import fs

from tests.support.servers import data_folder, free_port, program, serving, wait_until

ACCESS_KEY, SECRET_KEY = "loader", "s3-Marker-41c8e2d7"


@dataclass
class S3:
    env: dict  # the AWS_* settings
    files: fs.S3FileSystem  # for putting and reading objects; its paths are URLs without "s3://"
    url: str = "s3://lake"  # a bucket that exists

    def new_url(self):
        """An empty folder in the bucket."""
        return f"{self.url}/{uuid.uuid4().hex[:12]}"

    def put(self, url, content):
        with self.files.open_output_stream(url.removeprefix("s3://"), compression=None) as out:
            out.write(content)

    def get(self, url):
        with self.files.open_input_file(url.removeprefix("s3://")) as file:
            return file.read()


@contextmanager
def s3_server():
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    ports = {}
    for name in (f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")):
        while name not in ports:
            if (port := free_port()) not in ports.values():
                ports[name] = port
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with data_folder() as folder:
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "loader", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            **ports,
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "master.raftHashicorp": "true",
            "master.electionTimeout": "500ms",
            "filer.localSocket": folder / "f",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": folder / "s",
        }
        command = [program("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
        with serving(command, ports["s3.port"], cwd=folder):
            env = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "AWS_ENDPOINT_URL": endpoint}
            files = fs.S3FileSystem(
                access_key=ACCESS_KEY,
                secret_key=SECRET_KEY,
                region="us-east-1",
                endpoint_override=endpoint,
                allow_bucket_creation=True,
            )
            server = S3(env, files)
            wait_until(lambda: _takes_objects(server), what="the bucket")
            yield server


def _takes_objects(server):
    try:
        server.files.create_dir("lake")
        server.put(f"{server.url}/_ready", b"yes")
        server.files.delete_file("lake/_ready")
    except OSError:
        return False
    return True
