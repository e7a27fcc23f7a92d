"""The dashboard as static files, with no logs, cursors or buttons."""

import shutil
from pathlib import Path

from cronload.core.errors import CronloadError
from cronload.report.dashboard import pages
from cronload.report.dashboard.site import PAGE, STYLE, Site, address
from cronload.report.health import read_plans, standings
from cronload.warehouse import history
from cronload.warehouse.connect import connect


def export(folder: Path) -> int:
    """Write the pages, remove those of an earlier export that are out of date, and return their number."""
    site = Site(read_plans())
    try:
        earlier = {path for path in folder.glob("*.html") if b'"generator" content="cronload"' in path.read_bytes()}
        if folder / "index.html" not in earlier and any(
            (folder / name).exists() for name in ("index.html", STYLE.name)
        ):
            raise CronloadError(f"{folder} holds another site, which this would overwrite.", "Name an empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        written = set()

        def write(name: str, page: str | None) -> None:
            (folder / name).write_text(page or "", encoding="utf-8", errors="replace")
            written.add(folder / name)

        with connect() as db:
            write("index.html", pages.overview(site, db))
            for standing in standings(db, site.plans):
                write(address("pipeline", standing.name), pages.pipeline(site, db, standing.name))
                for run in history.runs(db, standing.name, PAGE):
                    write(address("run", run.pipeline, run.id), pages.run(site, run))
        shutil.copyfile(STYLE, folder / STYLE.name)
        for path in earlier - written:
            path.unlink()
    except OSError as error:
        raise CronloadError(f"Cannot write to {folder} ({error.strerror}).", "Name another folder.") from None
    return len(written)
