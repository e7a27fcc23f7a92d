"""GitHub and REST APIs into PostgreSQL. Pages are rendered beforehand, and served by another process."""

import json
import random
import sys
from itertools import islice
from pathlib import Path

from benchmarks import orders
from benchmarks.harness import DLT, PEERS, Bench, Side, case
from tests.support.github import Repository
from tests.support.servers import ROOT, free_port, serving

COMMITS = """
commits = pipeline.extract("commits", sources.GitHub("acme/widgets", "commits"))
commits.scrub_emails().load(destinations.Database("commits", mode="merge", key="sha"))
"""
COMMITS_LOADED = """select count(*), md5(string_agg(sha || commit__message || commit__author__email || author__login
    || parents::jsonb::text || commit__committer__date::timestamptz::text, '' order by sha)),
    (select count(*) from pg_attribute where attrelid = 'commits'::regclass and attnum > 0 and attname !~ '^_')
    from commits"""
ORDERS = """
source = sources.Rest("{}", records="items", pages=sources.NumberedPages(), concurrency={})
pipeline.extract("orders", source).load(destinations.Database("orders", mode="merge", key="id"))
"""


def _commit_pages(bench: Bench, count: int) -> Path:
    def make(path: Path) -> None:
        chance, repo = random.Random(1), Repository("acme/widgets", 1)
        words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(3000)]
        for _ in range(count):
            author = chance.choice(words[:400])
            lines = [" ".join(chance.choices(words, k=6)) for _ in range(chance.choice([1, 1, 1, 2, 4]))]
            trailer = [f"Co-authored-by: A Friend <{chance.choice(words)}@people.example>"] * (chance.random() < 0.1)
            repo.commit("\n\n".join(lines + trailer), author=author)
        commits = list(repo.objects.values())[::-1]
        with path.open("w") as out:
            for at in range(0, count, 100):
                print(json.dumps(commits[at : at + 100], separators=(",", ":")), file=out)

    return bench.input(f"commit-pages-{count}.jsonl", make)


def _order_pages(bench: Bench, count: int, size: int) -> Path:
    def make(path: Path) -> None:
        with orders.file(bench, "jsonl", count).open() as lines, path.open("w") as out:
            while page := [line.strip() for line in islice(lines, size)]:
                print(f"[{','.join(page)}]", file=out)

    return bench.input(f"order-pages-{count}-{size}.jsonl", make)


def _serve(bench: Bench, pages: Path, delay: float = 0) -> int:
    command = [sys.executable, "-m", "benchmarks.api_server", str(port := free_port()), pages, str(delay)]
    bench.cleanup.enter_context(serving(command, port, user=None, cwd=ROOT))
    return port


def _commit_sides(bench: Bench, port: int, *, filled: bool = False, scripts: bool = True) -> list[Side]:
    api = f"http://127.0.0.1:{port}"
    ours, theirs = (bench.into_postgres(COMMITS_LOADED, filled=filled, GITHUB_API_URL=api) for _ in range(2))
    dlt = bench.peer("dlt", DLT, "dlt_api.py", "commits", f"{api}/repos/acme/widgets/commits", **theirs)
    sides = [bench.ours(COMMITS, scripts=scripts, **ours), dlt]
    for side in sides if filled else ():
        side.run()
    return sides


@case
def commits(bench: Bench) -> None:
    pages = _commit_pages(bench, count := bench.rows(50_000))
    title, port = f"{count:,} commits ({pages.stat().st_size / 1e6:.0f} MB), scrubbed and merged", _serve(bench, pages)
    bench.race(f"{title} into an empty table", *_commit_sides(bench, port), target=4)
    ours, dlt = _commit_sides(bench, port, filled=True, scripts=False)
    ours.commands[0].append("--full-refresh")
    dlt.commands[0].append("--again")
    bench.race(f"{title} into a table that has them", ours, dlt)


@case
def nothing_new(bench: Bench) -> None:
    port = _serve(bench, _commit_pages(bench, bench.rows(1000)))
    bench.race("A run that finds no new commit", *_commit_sides(bench, port, filled=True), target=2)


def _order_sides(bench: Bench, port: int, concurrency: int = 1, *, scripts: bool = False) -> list[Side]:
    url = f"http://127.0.0.1:{port}/orders"
    ours, theirs = (bench.into_postgres(orders.SUMMARY.format("orders")) for _ in range(2))
    dlt = bench.peer("dlt", DLT, "dlt_api.py", "orders", url, **theirs)
    return [bench.ours(ORDERS.format(url, concurrency), scripts=scripts, **ours), dlt]


@case
def rest(bench: Bench) -> None:
    port = _serve(bench, _order_pages(bench, count := bench.rows(200_000), 500))
    title = f"{count:,} orders from a REST API, 500 a page, merged"
    bench.race(title, *_order_sides(bench, port, scripts=True), target=2)


@case
def slow_rest(bench: Bench) -> None:
    pages = bench.rows(15_000) // 100
    port = _serve(bench, _order_pages(bench, pages * 100, 100), delay=0.15)
    title = f"{pages} pages of 100 orders at 150 ms each"
    network = Side("the network alone", [[sys.executable, "-S", PEERS / "fetch_only.py", port, pages]], ROOT)
    bench.race(f"{title}, one by one", _order_sides(bench, port)[0], network, target=round(1 / 1.1, 2))
    bench.race(f"{title}, with concurrency=4 (dlt pages one by one)", *_order_sides(bench, port, 4), target=3)
