"""The local server. It answers only requests that name this machine, and acts only on its own forms."""

import multiprocessing
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote

from cronload.core.errors import CronloadError, explain
from cronload.report.dashboard import pages
from cronload.report.dashboard.site import POLICY, STYLE, Site, address, parts_of
from cronload.report.health import Plans, read_plans
from cronload.report.text import plain
from cronload.warehouse import history
from cronload.warehouse.connect import connect

_FORM_BYTES, _OUTPUT_LINES = 4096, 40
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Dashboard(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        self.token, self.lock = secrets.token_urlsafe(), threading.Lock()
        self.running: list[str] = []
        self.crashed: dict[str, str] = {}
        self._plans: tuple[object, Plans] = (None, {})
        self.site()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise CronloadError(
                f"Cannot listen on port {port} ({error.strerror}).", "Choose one with --port."
            ) from None

    def site(self) -> Site:
        """The pipeline files run only when one has changed, and in another process, so that this one stays clean."""
        with self.lock:
            stamp = {path: path.stat().st_mtime_ns for path in Path("pipelines").glob("*.py") if path.is_file()}
            if stamp != self._plans[0]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
                    self._plans = (stamp, other.submit(read_plans).result())
            return Site(self._plans[1], self.token, list(self.running), dict(self.crashed))

    def start(self, pipeline: str, options: list[str]) -> None:
        """Run a pipeline in the background, unless this server is running it already."""
        with self.lock:
            if pipeline not in self.running:
                self.running.append(pipeline)
                self.crashed.pop(pipeline, None)
                threading.Thread(target=self._run, args=(pipeline, options), daemon=True).start()

    def _run(self, pipeline: str, options: list[str]) -> None:
        try:
            with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
                command = [sys.executable, "-m", "cronload", "run", *options, "--", pipeline]
                if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
                    output.seek(0)
                    self.crashed[pipeline] = "\n".join(plain(line.rstrip()) for line in deque(output, _OUTPUT_LINES))
        finally:
            self.running.remove(pipeline)


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 30

    def do_GET(self) -> None:
        # A site whose name was pointed at 127.0.0.1 still sends that name. Any port will do, for the sake of tunnels.
        if self.headers.get("Host", "").partition(":")[0].lower() not in ("127.0.0.1", "localhost"):
            return self._send(403, "Open the dashboard at 127.0.0.1 or localhost.", "text/plain")
        path = self.path.partition("?")[0].removeprefix("/") or "index.html"
        if path == STYLE.name:
            return self._send(200, STYLE.read_text(encoding="utf-8"), "text/css")
        try:
            if self.command == "POST":
                return self._start(self.server.site())
            if page := self._page(self.server.site(), path):
                return self._send(200, page)
            return self._refuse(404, "Not found", "There is no such page. An old run may have been pruned.")
        except Exception as error:
            return self._refuse(500, "The history cannot be shown", plain(str(explain(error))))

    do_POST = do_GET

    def _page(self, site: Site, path: str) -> str | None:
        with connect() as db:
            match parts_of(path):
                case ["index"]:
                    return pages.overview(site, db)
                case ["pipeline", name]:
                    return pages.pipeline(site, db, name)
                case ["pipeline", name, number] if re.fullmatch(r"[1-9][0-9]{0,5}", number):
                    return pages.pipeline(site, db, name, int(number))
                case ["run", name, run_id] if run := history.find(db, name, run_id):
                    return pages.run(site, run)
        return None

    def _start(self, site: Site) -> None:
        size = self.headers.get("Content-Length", "")
        body = self.rfile.read(int(size)) if size.isdecimal() and int(size) <= _FORM_BYTES else b""
        form, origin = dict(parse_qsl(body.decode(errors="replace"))), f"http://{self.headers['Host']}"
        has_token = secrets.compare_digest(form.get("token", "").encode(), site.token.encode())
        if not has_token or self.headers.get("Origin", origin) != origin:
            return self._refuse(403, "Nothing was started", "Use the button on a freshly loaded dashboard page.")
        name, options = form.get("pipeline", ""), []
        if name not in site.plans:
            return self._refuse(404, "Nothing was started", "There is no such pipeline.")
        if "run" in form:
            with connect() as db:
                run = history.find(db, name, form["run"])
            if run is None:
                return self._refuse(404, "Nothing was started", "There is no such run.")
            options = ["--at", run.scheduled_for.isoformat()]
        self.server.start(name, options)
        return self._send(303, "", Location=quote(address("pipeline", name)))

    def _refuse(self, status: int, title: str, text: str) -> None:
        self._send(status, pages.trouble(Site({}, self.server.token), title, text))

    def _send(self, status: int, text: str, kind: str = "text/html", **headers: str) -> None:
        body = text.encode(errors="replace")
        headers |= _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each request would tell the user nothing."""
