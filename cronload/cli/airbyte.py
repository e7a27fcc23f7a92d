"""`cronload airbyte create`: a commented connection file from a connector's spec."""

import json
import re
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from cronload.core.contracts import Json, Notes
from cronload.core.errors import CronloadError
from cronload.sources.airbyte import AirbyteSession, airbyte_program
from cronload.sources.connectors.connection import Connection
from cronload.sources.connectors.schemas import is_secret, types_of

_SPEC_SECONDS = 600  # Docker may have to fetch the image first


@click.group()
def airbyte() -> None:
    """Set up Airbyte connectors."""


@airbyte.command()
@click.argument("name")
@click.option("--source", required=True, help="The connector, as airbyte/source-x[:VERSION], or a manifest file.")
def create(name: str, source: str) -> None:
    """Write a commented connections/NAME.yaml."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise CronloadError(f"{name!r} cannot name a connection.", "Use letters, digits, - and _.")
    path = Path("connections", f"{name}.yaml")
    if path.exists():
        raise CronloadError(f"{path} exists already.", "Choose another name, or delete it first.")
    way = "manifest" if source.endswith((".yaml", ".yml")) else "docker_image"
    if way == "docker_image":
        if not re.fullmatch(r"\w[\w./:@-]*", source):
            raise CronloadError(f"{source!r} is not a connector.", "Write it like airbyte/source-faker.")
        source = source if "/" in source else f"airbyte/source-{source.removeprefix('source-')}"
    file = Connection(path, {})
    file = replace(file, manifest=source) if way == "manifest" else replace(file, docker_image=source)
    program = airbyte_program(file, Notes())
    with tempfile.TemporaryDirectory() as folder:
        spec = AirbyteSession(file, program, Path(folder), _SPEC_SECONDS).spec()
    if program.home and way == "docker_image":
        source = _pinned(source, program.home)
    options = "\n".join(_options(spec, name))
    path.parent.mkdir(exist_ok=True)
    head = "# Each ${NAME} under `config` is read from the secret of that name. Never write a password here.\n"
    path.write_text(
        f"{head}source:\n  {way}: {json.dumps(source)}\n  config:\n{textwrap.indent(options, '    ')}\n", "utf-8"
    )
    click.echo(f"Wrote {path}. Fill it in, and name it in a pipeline:")
    click.echo(f'  rows = pipeline.extract("STREAM", sources.Airbyte("{path}", "STREAM"))')


def _pinned(image: str, home: Path) -> str:
    """The image with the version that was installed for it."""
    image = image.partition(":")[0]
    package = re.sub(r"\W", "_", image)
    installed = next(home.glob(f"lib/*/site-packages/{package}-*.dist-info"))
    return f"{image}:{installed.stem.rpartition('-')[2]}"


def _options(schema: Json, prefix: str) -> Iterator[str]:
    """Optional settings are commented out, so that the connector's own defaults hold."""
    for key, option in (schema.get("properties") or {}).items():
        needed = key in (schema.get("required") or ()) or "const" in option
        if option.get("airbyte_hidden") and not needed:
            continue
        yield from _comment(option, needed)
        name = key if re.fullmatch(r"[A-Za-z_]\w*", key) else json.dumps(key)
        inner = list(_choices(option, prefix))
        lines = [f"{name}:", *(f"  {line}" for line in inner)] if inner else [f"{name}: {_value(option, prefix, key)}"]
        yield from (line.rstrip() if needed else f"# {line}".rstrip() for line in lines)


def _choices(option: Json, prefix: str) -> Iterator[str]:
    """An object's settings. Where it has several forms the first stands, and the others are commented out."""
    forms = [form for form in option.get("oneOf") or option.get("anyOf") or () if form.get("properties")]
    for number, form in enumerate(forms):
        yield f"## {'Or' if number else 'Either'}: {_plain(form.get('title') or '')}"
        yield from (f"# {line}" if number else line for line in _options(form, prefix))
    if not forms:
        yield from _options(option, prefix)


def _comment(option: Json, needed: bool) -> Iterator[str]:
    words = [" or ".join(sorted(types_of(option))), _plain(option.get("description") or option.get("title") or "")]
    for label, values in (("One of", option.get("enum")), ("For example", option.get("examples"))):
        if isinstance(values, list) and values and "const" not in option:
            words.append(f"{label}: {', '.join(json.dumps(value, default=float) for value in values[:20])}")
    text = " | ".join(filter(None, ["Required" if needed else "Optional", *words]))
    return (f"## {line}" for line in textwrap.wrap(text, 100, break_long_words=False, break_on_hyphens=False))


def _plain(html: str) -> str:
    text = re.sub(r"<[^>]+>", "", re.sub(r'<a [^>]*?href="([^"]+)"[^>]*>(.*?)</a>', r"\2 (\1)", html))
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _value(option: Json, prefix: str, key: str) -> str:
    if is_secret(option):
        name = re.sub(r"[^A-Z0-9]", "_", f"{prefix}_{key}".upper())
        # GitHub keeps names that begin with GITHUB_ for itself.
        return json.dumps(f"${{{'AIRBYTE_' * bool(re.match('GITHUB_|[0-9]', name))}{name}}}")
    value = option.get("const", option.get("default", [] if "array" in types_of(option) else None))
    return "" if value is None else json.dumps(value, default=float)
