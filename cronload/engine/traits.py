"""The key, cursor and deletion mark of a load's sources, followed through the verbs."""

from collections.abc import Sequence

from cronload.columns.names import find, lookup
from cronload.core.contracts import Rows, Traits
from cronload.core.errors import CronloadError
from cronload.engine.manifest import Made
from cronload.engine.plan import Job
from cronload.engine.tables import source_key
from cronload.pipeline.checks import mask_problems
from cronload.pipeline.graph import routes
from cronload.pipeline.nodes import Extract, Load


def traits_at_load(job: Job, node: Load, reads: dict[Extract, Made], names: dict[str, str], has_rows: bool) -> Traits:
    """What the sources know of their rows, in the destination's names."""

    def common(trait: str) -> str | None:
        ways = [
            (route, getattr(reads[route.extract].traits, trait)) for route in routes(node) if route.extract in reads
        ]
        found = {lookup(route.follow(name)[0], names) for route, name in ways if name}
        return names[column] if len(found) == 1 and (column := found.pop()) else None

    for route in (route for route in routes(node) if route.extract in reads):
        for problem in mask_problems(node, route, reads[route.extract].traits):  # a read may be the first to name them
            raise CronloadError(problem)
    found = [lookup(column, names) for column in source_key(job)]
    key = tuple(names[column] for column in found if column) if all(found) else ()
    rereading = [extract for extract, read in reads.items() if read.traits.rereads and extract.is_incremental()]
    if has_rows and rereading and node.destination.load_mode() == "append":
        if len(reads) > 1 and all(reads[extract].traits.key for extract in rereading):
            key = tuple(names.values())  # two sources may use one id
        key = key or tuple(names[find(column, names)] for column in node.destination.load_key())
        if not key:
            raise CronloadError(
                f"{rereading[0].name!r} reads some rows again (recent ones, or those of a changed file), "
                "and with no key they would be appended twice.",
                "Set key= on the source, and keep that column in the table.",
            )
        if not common("cursor") and len(reads) == 1 and (column := reads[rereading[0]].traits.cursor):
            raise CronloadError(
                f"Without the cursor column {column!r}, a changed row cannot be told from one that was read again.",
                'Keep that column, or use mode="merge".',
            )
    deleted = common("deleted")
    if has_rows and not deleted and node.destination.load_mode() in ("merge", "history"):
        for extract, read in reads.items():
            if read.traits.deleted and read.types.get(read.traits.deleted, "null") != "null":
                raise CronloadError(
                    f"{extract.name!r} marks deleted rows in {read.traits.deleted!r}, which does not reach the load.",
                    "Keep that column.",
                )
    return Traits(key, common("cursor"), deleted, bool(rereading))


def refuse_scrubbed_key(node: Load, rows: Rows, key: Sequence[str]) -> None:
    scrubbed = any(verb.label() == "scrub_emails" for route in routes(node) for verb in route.verbs)
    if scrubbed and node.destination.load_mode() in ("merge", "history", "append"):
        from cronload.columns.convert import holds

        columns = [column for name in key if (column := lookup(name, rows.schema.names))]
        for column in (name for name in columns if rows.schema.field(name).type == "string"):
            if any(holds(batch[0], r"\[email\]") for batch in rows.read([column])):
                raise CronloadError(
                    f"The key {column!r} holds e-mail addresses, so scrubbing gives different rows the same key.",
                    f'Put mask({column!r}, "hash") before scrub_emails().',
                )
