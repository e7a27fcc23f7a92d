"""The `cronload` command. Each subcommand's module is imported only when it is used."""

import gc
import importlib
import sys

import click

from cronload.core.errors import explain, suggest
from cronload.core.settings import load_dotenv, logs_may_be_public, setting
from cronload.report.text import plain

_MODULES = {
    **{name: name for name in ("run", "copy", "preview", "check", "status", "cursor", "ui", "workflow", "init")},
    **dict.fromkeys(("extract", "transform", "load"), "stages"),
    "airbyte": "airbyte",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _MODULES:
            ctx.fail(f"There is no command {cmd_name!r}. {suggest(cmd_name, _MODULES)}")
        command: click.Command = getattr(importlib.import_module(f"cronload.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option("0.1.0", prog_name="cronload")
def cronload() -> None:
    """Scheduled ETL with no server. Pipelines are the Python files in pipelines/."""


def main(*command: str) -> None:
    gc.set_threshold(50_000)  # importing makes about that many objects, and no garbage
    try:
        load_dotenv()
        cronload.main([*command, *sys.argv[1:]], prog_name="cronload")
    except Exception as error:
        if setting("CRONLOAD_TRACEBACK") and not logs_may_be_public():
            raise
        cause = explain(error, saw_rows=not isinstance(error, OSError))
        click.echo(f"Error: {plain(str(cause))}", err=True)
        if cause.private and not logs_may_be_public():
            click.echo(f"Shown here only: {plain(cause.private)}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # the process is ending, so a last search for garbage would be time lost
