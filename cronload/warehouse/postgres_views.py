"""PostgreSQL refuses to change what a view uses, so views are dropped and made again in the same transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from cronload.core.errors import CronloadError, about
from cronload.warehouse.db import Db
from cronload.warehouse.tables import Table

# For each view that depends on some columns of a table, and for the table itself at depth 0: its name, kind, options,
# definition, and the statements that give it back its owner, grants, comments, indexes and triggers.
_DEPENDENTS = """
with recursive found(oid, depth) as (
    select ?::regclass::oid, 0
  union
    select r.ev_class, depth + 1
      from found join pg_depend d on d.refobjid = found.oid and d.classid = 'pg_rewrite'::regclass
      join pg_rewrite r on r.oid = d.objid and r.ev_class <> found.oid and r.rulename = '_RETURN'
     where depth < 100 and (depth > 0 or d.refobjsubid = 0 or d.refobjsubid in (
           select attnum from pg_attribute where attrelid = found.oid and attname = any(?)))
)
select name, case relkind when 'v' then 'view' when 'm' then 'materialized view' else 'table' end,
  coalesce(' with (' || array_to_string(reloptions, ', ') || ')', ''),
  rtrim(pg_get_viewdef(c.oid), ';') || case when relispopulated then '' else ' with no data' end,
  array[format('alter table %s owner to %s', name, relowner::regrole)] || array(
    select format('grant %s %s on %s to %s %s', privilege_type, part, name,
                  case grantee when 0 then 'public' else grantee::regrole::text end,
                  case when is_grantable then 'with grant option' end)
      from (select '', relacl union all select format('(%I)', attname), attacl from pg_attribute where attrelid = c.oid
           ) lists(part, list), aclexplode(list)
    union all select format('comment on column %s.%I is %L', name, attname, description)
      from pg_description join pg_attribute on attrelid = objoid and attnum = objsubid
     where objoid = c.oid and depth > 0
    union all select format('comment on %s %s is %L', case relkind when 'm' then 'materialized view' else 'view' end,
                            name, description) from pg_description where objoid = c.oid and objsubid = 0 and depth > 0
    union all select pg_get_indexdef(indexrelid) from pg_index where indrelid = c.oid and depth > 0
    union all select pg_get_triggerdef(oid) from pg_trigger where tgrelid = c.oid and depth > 0
    union all select pg_get_ruledef(oid) from pg_rewrite where ev_class = c.oid and rulename <> '_RETURN' and depth > 0)
from (select oid, max(depth) as depth from found group by oid) deepest join pg_class c using (oid),
  format('%s.%I', relnamespace::regnamespace, relname) name
order by depth, name
"""
_GRANTEES = """select distinct case grantee when 0 then 'public' else grantee::regrole::text end
    from pg_class, aclexplode(relacl) where oid = ?::regclass and grantee <> relowner"""


@contextmanager
def set_aside(db: Db, table: Table, columns: Sequence[str], *, itself: bool = False) -> Iterator[None]:
    """Without the views on these columns for the length of the block. With `itself`, the block remakes the table."""
    own, *views = db.query(_DEPENDENTS, [table.sql, list(columns)])
    for name, kind, *_ in reversed(views):
        with about(f"The {kind} {name} has to be rebuilt, and cannot be"):
            db.execute(f"drop {kind} {name}")
    yield
    if itself:
        _restore(db, own[0], own[-1])
    for name, kind, options, definition, statements in views:
        with about(f"The {kind} {name} does not work with the new columns, so nothing was changed"):
            db.execute(f"create {kind} {name}{options} as {definition}")
            _restore(db, name, statements)


def _restore(db: Db, name: str, statements: Sequence[str]) -> None:
    # Default privileges may just have granted what someone had revoked.
    revoked = [f"revoke all on {name} from {grantee}" for (grantee,) in db.query(_GRANTEES, [name])]
    db.execute("; ".join([*revoked, *statements]))


def republish(db: Db, table: Table, select: str, view: bool) -> None:
    """Replace a model in place where that is possible, which keeps all that was attached to it."""
    if not view and not table.is_view:
        return _refill(db, table, select)
    options = db.query(_DEPENDENTS, [table.sql, []])[0][2] if view and table.is_view else ""
    if view and table.is_view:
        with suppress(CronloadError), db.savepoint():
            db.execute(f"create or replace view {table.sql}{options} as {select}")
            return None
    with set_aside(db, table, list(table.columns), itself=True):
        db.execute(f"drop {'view' if table.is_view else 'table'} {table.sql}")
        db.execute(f"create {'view' if view else 'table'} {table.sql}{options} as {select}")
    return None


def _refill(db: Db, table: Table, select: str) -> None:
    db.execute(f"create temporary table _cronload_model on commit drop as {select}")
    schema = db.query("select pg_my_temp_schema()::regnamespace::text")[0][0]
    new, old = db.inspect(schema, "_cronload_model").columns, table.columns
    stale = [name for name in old if name not in new or new[name].type != old[name].type]
    changes = [f"add column {db.definitions([new[name]])}" for name in new if name not in old]
    for name in stale:
        quoted = db.quote(name)
        changes.append(f"alter {quoted} type {new[name].type} using null" if name in new else f"drop column {quoted}")
    db.execute(f"delete from {table.sql}")
    if changes:
        with set_aside(db, table, stale):
            db.execute(f"alter table {table.sql} {', '.join(changes)}")
    db.execute(f"insert into {table.sql} ({db.listed(new)}) select * from _cronload_model")
