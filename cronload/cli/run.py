"""`cronload run`."""

import math
from typing import Any

import click

from cronload.cli.session import options_from, run_once, selection
from cronload.core.errors import CronloadError
from cronload.core.settings import seconds
from cronload.engine.work_folder import new_folder
from cronload.pipeline.discover import discover


@click.command()
@selection
@click.option("--follow", is_flag=True, help="Keep running, and load what is new in each round.")
@click.option("--every", metavar="TIME", help="Between rounds.  [default: 1s, or 30s with --scheduled]")
@click.option("--for", "span", metavar="TIME", help="Stop following after this long, such as 50m.")
def run(follow: bool, every: str | None, span: str | None, **given: Any) -> None:
    """Extract, transform and load. With no name, run every pipeline that is not manual."""
    options = options_from(given, follow=follow)
    if (every or span) and not follow:
        raise CronloadError("--every and --for go with --follow.")
    if follow and (options.backfill or options.at):
        raise CronloadError("--follow cannot go with --from, --to or --at.")
    found = discover(options.selection)
    with new_folder() as folder:
        if not follow:
            run_once(found, options, folder, given["executor"])
        from cronload.cli.follow import follow_pipelines

        pause = seconds(every or (30 if options.scheduled else 1))
        follow_pipelines(found, options, folder, given["executor"], pause, seconds(span) if span else math.inf)
