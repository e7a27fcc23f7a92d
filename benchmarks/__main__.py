"""python -m benchmarks [CASE ...]: time cronload beside its peers."""

import argparse
import contextlib
import importlib
import pkgutil

from benchmarks import cases
from benchmarks.harness import CASES, WORK, Bench

for module in pkgutil.iter_modules(cases.__path__):
    importlib.import_module(f"{cases.__name__}.{module.name}")

parser = argparse.ArgumentParser(prog="python -m benchmarks", epilog=f"Cases: {', '.join(CASES)}")
parser.add_argument("cases", nargs="*", metavar="CASE", help="all of them by default")
parser.add_argument("--rows", type=int, help="in place of each case's own number")
parser.add_argument("--repeats", type=int, default=3, help="timed rounds; with 0, the round that watches memory counts")
parser.add_argument("--without", nargs="+", default=(), metavar="SIDE", help="scripts, copy, peers, or a peer's name")
options = parser.parse_args()
if unknown := set(options.cases) - set(CASES):
    parser.error(f"no such case: {', '.join(unknown)}")
WORK.mkdir(exist_ok=True)
for name in options.cases or CASES:
    with contextlib.ExitStack() as cleanup:
        CASES[name](Bench(options.rows, options.repeats, options.without, cleanup))
