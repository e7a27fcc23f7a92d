"""python -m benchmarks.api_server PORT FILE DELAY: serve the pages in a file, one to a line, already rendered.

`/repos/OWNER/NAME/commits` pages them as GitHub does, and `/orders` by number.
"""

import json
import sys
import threading
import time
from pathlib import Path

from tests.support.web import Response, serve

port, pages, delay = int(sys.argv[1]), Path(sys.argv[2]).read_bytes().splitlines(), float(sys.argv[3])
newest = json.dumps(json.loads(pages[0])[:1])


def answer(request):
    time.sleep(delay)
    number = int(request.query.get("page", 1))
    if request.path == "/orders":
        return b'{"total_pages": %d, "items": %s}' % (len(pages), b"".join(pages[number - 1 : number]) or b"[]")
    if request.query["per_page"] == "1":
        unchanged = request.headers["If-None-Match"] == '"head"'
        return Response(b"" if unchanged else newest, 304 if unchanged else 200, {"ETag": '"head"'})
    link = f'<{request.origin}{request.path}?per_page=100&page={number + 1}>; rel="next"'
    return Response(pages[number - 1], headers={"Link": link} if number < len(pages) else {})


with serve(answer, port):
    threading.Event().wait()
