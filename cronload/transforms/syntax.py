"""What a query's syntax tree tells: whether it works row by row, and what it would be without its filter."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from cronload.columns.kinds import DECIMAL_DIGITS
from cronload.core.errors import CronloadError
from cronload.transforms import duck

Node = dict[str, Any]
_QUOTIENT_SCALE = 16
_QUOTIENT_DIGITS = 14  # before the point; with room for fewer, a float serves better
_EXACT = r"(?:DECIMAL\(\d+,(\d+)\)|[A-Z]*INT(?:EGER)?(?:_LITERAL)?)"


def parse(connection: Any, sql: str) -> Node:
    tree: Node = json.loads(connection.execute("select json_serialize_sql(?)", [sql]).fetchall()[0][0])
    if tree["error"] and tree["error_type"] == "parser":
        raise CronloadError(f"The SQL is not valid: {tree['error_message'].splitlines()[0]}.")
    if tree["error"] or len(tree["statements"]) != 1:
        raise CronloadError("The SQL must be one SELECT.", "A PIVOT needs its values listed, with IN.")
    return tree


def unparse(connection: Any, tree: Node) -> str:
    return str(connection.execute("select json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0])


def nodes(tree: Any, into: Callable[[Node], bool] = bool) -> Iterator[Node]:
    """Every node, children before their parent."""
    if isinstance(tree, list) or (isinstance(tree, dict) and into(tree)):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(child, into)
        if isinstance(tree, dict):
            yield tree


@functools.cache
def judge(sql: str) -> tuple[bool, bool]:
    """Whether a query is row-wise, and whether it may drop rows."""
    with closing(duck.connect()) as connection:
        found = list(nodes(parse(connection, sql)))
        called = {node["function_name"].lower() for node in found if "function_name" in node}
        aggregates = any(map(str.isidentifier, called)) and called & _aggregates(connection)
    # A table that is read twice meets its own other rows.
    tables = [node["table_name"].lower() for node in found if node.get("type") == "BASE_TABLE"]
    own = {"this", *(entry["key"].lower() for node in found for entry in node.get("cte_map", {}).get("map", ()))}
    once = len(set(tables)) == len(tables) and "this" in tables and set(tables) <= own
    row_wise = once and not aggregates and not any(map(_sees_other_rows, found))
    drops = "unnest" in called or any(node.get("where_clause") or node.get("type") == "JOIN" for node in found)
    return row_wise, drops or not row_wise


def _sees_other_rows(node: Node) -> bool:
    if node.get("class") == "SUBQUERY":
        return any(inner.get("type") == "BASE_TABLE" for inner in nodes(node))
    return bool(
        node.get("class") == "WINDOW"
        or node.get("type") in ("DISTINCT_MODIFIER", "LIMIT_MODIFIER", "LIMIT_PERCENT_MODIFIER", "SHOW_REF")
        or node.get("type") in ("SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")
        or node.get("aggregate_handling", "STANDARD_HANDLING") != "STANDARD_HANDLING"
        or node.get("join_type", "INNER") not in ("INNER", "LEFT")
        or node.get("ref_type") in ("POSITIONAL", "ASOF")
        or (node.get("type") == "JOIN" and node["join_type"] == "LEFT" and not _reads_a_table(node["left"]))
        or any(node.get(clause) for clause in ("group_expressions", "having", "qualify", "sample", "aggregates"))
    )


def _reads_a_table(tree: Node) -> bool:
    return any(node.get("type") == "BASE_TABLE" for node in nodes(tree))


def _aggregates(connection: Any) -> set[str]:
    """The names of aggregate functions, and of the macros that call one."""
    listed = (
        "select function_name, macro_definition from duckdb_functions() where function_type in ('aggregate', 'macro')"
    )
    functions = connection.execute(listed).fetchall()
    names = {name for name, body in functions if body is None}
    for _ in range(2):  # a macro may call a macro
        names |= {name for name, body in functions if body and names & set(re.findall(r'(\w+)"?\(', body))}
    return names


def without_filters(tree: Node) -> None:
    """Remove each WHERE and HAVING, but for those of a subquery in an expression and those that join tables."""
    for node in nodes(tree, into=lambda node: node.get("class") != "SUBQUERY"):
        if node.get("type") == "SELECT_NODE" and not any(map(_pairs_all_rows, nodes(node["from_table"]))):
            node["where_clause"] = node["having"] = None


def _pairs_all_rows(node: Node) -> bool:
    return node.get("ref_type") == "CROSS" and _reads_a_table(node["left"]) and _reads_a_table(node["right"])


def dividing_exactly(connection: Any, sql: str, bind: Callable[[str], object]) -> str:
    """DuckDB's `/` makes floats of decimals, so 19.99 / 100 would be 0.19989999999999997.

    Only its binder knows the operands' types. It names them when `bind` meets a call that it cannot match.
    """
    if "/" not in sql:
        return sql
    tree = parse(connection, sql)

    alike: dict[str, list[Node]] = {}  # an expression in GROUP BY must stay equal to its twin in the select list
    for node in nodes(tree):
        if node.get("function_name") == "/":
            alike.setdefault(re.sub(r'"query_location\w*": \d+', "", json.dumps(node["arguments"])), []).append(node)

    def call(twins: list[Node], operands: list[Node], template: str) -> str:
        made = parse(connection, f"select {template}")["statements"][0]["node"]["select_list"][0]
        for hole, operand in zip([n for n in nodes(made) if n.get("class") == "COLUMN_REF"], operands, strict=True):
            hole.clear()
            hole.update(operand)
        for node in twins:
            node.update(made | {"alias": node["alias"]})
        return unparse(connection, tree)

    for twins in alike.values():
        operands = [argument["expression"] for argument in twins[0]["arguments"]]
        found = None
        try:
            bind(call(twins, operands, "pi(a, b)"))
        except CronloadError as error:
            found = re.search(rf"'pi\({_EXACT}, {_EXACT}\)'", str(error))
        above, below = (int(scale or 0) for scale in found.groups()) if found else (0, 0)
        scale = max(_QUOTIENT_SCALE, above)
        digits = DECIMAL_DIGITS - scale - below
        if found and "DECIMAL" in found[0] and digits >= _QUOTIENT_DIGITS:
            sql = call(twins, operands, f"decimal_division(a::decimal({digits + above}, {above}), b, {scale})")
        else:
            call(twins, operands, "a / b")
    return sql
