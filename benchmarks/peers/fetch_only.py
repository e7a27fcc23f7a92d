"""fetch_only.py PORT PAGES: the network's own time for numbered pages, one by one, with nothing decoded or stored."""

import http.client
import sys

connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
for number in range(1, int(sys.argv[2]) + 1):
    connection.request("GET", f"/orders?page={number}")
    connection.getresponse().read()
