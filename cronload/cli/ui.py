"""`cronload ui`"""

from contextlib import suppress
from pathlib import Path

import click

from cronload.report.dashboard.export import export
from cronload.report.dashboard.server import Dashboard
from cronload.report.text import counted, plain


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes a free one.")
@click.option("--export", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Write static pages and exit.")
def ui(port: int, folder: Path | None) -> None:
    """Show the run history as a web page, to this machine alone."""
    if folder:
        click.echo(plain(f"Wrote {counted(export(folder), 'page')}. Open {folder / 'index.html'}"))
        return
    with Dashboard(port) as server, suppress(KeyboardInterrupt):
        click.echo(f"The dashboard is at http://127.0.0.1:{server.server_port}/ (Ctrl+C stops it)")
        server.serve_forever()
