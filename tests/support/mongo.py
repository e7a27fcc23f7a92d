"""A real MongoDB server on loopback."""

import uuid
from contextlib import contextmanager

import pymongo

from tests.support.servers import data_folder, free_port, program, serving

PASSWORD = "mongo-Marker-91d4"


class Mongo:
    def __init__(self, port):
        self.port = port

    def url(self, database=""):
        return f"mongodb://loader:{PASSWORD}@127.0.0.1:{self.port}/{database}?authSource=admin"

    def new_database(self):
        """Its URL, and pymongo's handle to it."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        return self.url(name), self.client[name]


@contextmanager
def mongo_server():
    with data_folder() as folder:
        server = Mongo(free_port())
        options = ["--auth", "--nounixsocket", "--bind_ip=127.0.0.1", f"--port={server.port}", f"--dbpath={folder}"]
        with serving([program("mongod"), *options, "--wiredTigerCacheSizeGB=0.5"], server.port):
            with pymongo.MongoClient("127.0.0.1", server.port) as first:
                first.admin.command("createUser", "loader", pwd=PASSWORD, roles=["root"])
            with pymongo.MongoClient(server.url(), uuidRepresentation="standard") as server.client:
                yield server
