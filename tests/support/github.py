"""A stand-in for GitHub's REST API, over a real commit graph.

with github_server() as github:
    repo = github.repository("acme/widgets", commits=250)
    project.run(**github.env)           # GITHUB_API_URL, and GITHUB_TOKEN if the server was given one
    repo.commit("Fix it")
    repo.merge_old("Written long ago")  # lands behind any date cursor
    assert stored_shas == set(repo.history())

Every address that it makes up ends in ADDRESS_DOMAIN. `github.requests` is the log.
"""

import base64
import hashlib
import heapq
import json
import re
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from tests.support.web import Response, serve

ADDRESS_DOMAIN = "people.example"
SIGNATURE = "-----BEGIN PGP SIGNATURE-----\n\n{}\n-----END PGP SIGNATURE-----\n"
_USER_LINKS = ["followers", "following", "gists", "starred", "subscriptions", "organizations", "repos", "events"]
_API = "https://api.github.example"  # inside rows only; links that are followed point at the server itself


def user(login):
    url, number = f"{_API}/users/{login}", int(_digest(login)[:6], 16)
    return {
        "login": login,
        "id": number,
        "node_id": f"U_{_digest(login)[:18]}",
        "gravatar_id": "",
        "url": url,
        "avatar_url": f"https://avatars.github.example/u/{number}?v=4",
        "html_url": f"https://github.example/{login}",
        **{f"{name}_url": f"{url}/{name}" for name in [*_USER_LINKS, "received_events"]},
        "type": "User",
        "user_view_type": "public",
        "site_admin": False,
    }


def _digest(value):
    return hashlib.sha1(repr(value).encode()).hexdigest()


def _problem(status, message, headers=None):
    return Response({"message": message, "status": str(status)}, status, headers or {})


class Repository:
    def __init__(self, name, number, private=False):
        self.name, self.id, self.private, self.former_names = name, number, private, []
        self.head, self.objects, self.issues, self.releases = None, {}, {}, []
        self.clock = datetime(2026, 1, 1, tzinfo=UTC)

    def tick(self):
        """The repository's own time, which moves an hour with each event."""
        self.clock += timedelta(hours=1)
        return f"{self.clock:%Y-%m-%dT%H:%M:%SZ}"

    def commit(self, message=None, *, author="ada", email=None, date=None, parents=None, push=True):
        """Add a signed commit, on the head unless `parents` are given, and return its SHA."""
        parents = [self.head] * bool(self.head) if parents is None else parents
        person = {"name": author.title(), "email": email or f"{author}@{ADDRESS_DOMAIN}", "date": date or self.tick()}
        signed = f"{person['name']} <{person['email']}>"
        message = f"Change {len(self.objects) + 1}\n\nSigned-off-by: {signed}" if message is None else message
        sha = _digest((self.id, len(self.objects), message))
        tree, api, web = _digest(sha), f"{_API}/repos/{self.name}", f"https://github.example/{self.name}/commit"
        verification = {"verified": True, "reason": "valid", "verified_at": person["date"]}
        verification["signature"] = SIGNATURE.format(base64.b64encode((signed + sha * 6).encode()).decode())
        verification["payload"] = f"tree {tree}\nauthor {signed}\ncommitter {signed}\n\n{message}"
        self.objects[sha] = {
            "sha": sha,
            "node_id": f"C_{tree}",
            "commit": {
                "author": person,
                "committer": dict(person),
                "message": message,
                "tree": {"sha": tree, "url": f"{api}/git/trees/{tree}"},
                "url": f"{api}/git/commits/{sha}",
                "comment_count": 0,
                "verification": verification,
            },
            "url": f"{api}/commits/{sha}",
            "html_url": f"{web}/{sha}",
            "comments_url": f"{api}/commits/{sha}/comments",
            "author": user(author),
            "committer": user(author),
            "parents": [{"sha": p, "url": f"{api}/commits/{p}", "html_url": f"{web}/{p}"} for p in parents],
        }
        if push:
            self.head = sha
        return sha

    def merge_old(self, message="An old change", date="2020-01-01T00:00:00Z"):
        """Merge a commit that was made long ago on a side branch. Returns its SHA and the merge's."""
        old = self.commit(message, date=date, parents=self.history()[-1:], push=False)
        return old, self.commit("Merge an old branch", parents=[self.head, old])

    def force_push(self, drop=1, add=1, collect=False):
        """Replace the last `drop` commits by `add` new ones. With `collect`, the server forgets the dropped ones."""
        for _ in range(drop):
            self.head = next((parent["sha"] for parent in self.objects[self.head]["parents"]), None)
        added = [self.commit(f"Rewritten at {self.tick()}") for _ in range(add)]
        if collect:
            self.objects = {sha: self.objects[sha] for sha in self.history()}
        return added

    def rename(self, name):
        self.former_names.append(self.name.lower())
        self.name = name

    def history(self, head=None):
        """The SHAs that the head reaches, in the order of `git log`."""
        waiting, seen, order = [], set(), []
        wanted = [head or self.head] * bool(head or self.head)
        while True:
            for sha in (sha for sha in wanted if sha not in seen):
                seen.add(sha)
                date = datetime.fromisoformat(self.objects[sha]["commit"]["committer"]["date"])
                heapq.heappush(waiting, (-date.timestamp(), len(seen), sha))
            if not waiting:
                return order
            order.append(heapq.heappop(waiting)[2])
            wanted = [parent["sha"] for parent in self.objects[order[-1]]["parents"]]

    def issue(self, title="It is broken", **fields):
        """Open an issue and return its number."""
        number, now = max(self.issues, default=0) + 1, self.tick()
        self.issues[number] = {
            "id": self.id * 10**6 + number,
            "number": number,
            "title": title,
            "state": "open",
            "user": user("ada"),
            "body": f"Write to ada@{ADDRESS_DOMAIN}",
            "labels": [{"name": "bug"}],
            "milestone": None,
            "created_at": now,
            "updated_at": now,
            "closed_at": None,
            **fields,
        }
        return number

    def pull(self, title="Mend it", **fields):
        """Open a pull request, which is listed among the issues too."""
        return self.issue(title, pull_request={"merged_at": None}, **fields)

    def update(self, number, **fields):
        self.issues[number] |= {"updated_at": self.tick(), **fields}

    def release(self, tag, **fields):
        now, number = self.tick(), len(self.releases) + 1
        release = {"id": number, "tag_name": tag, "draft": False, "author": user("ada"), "assets": []}
        self.releases.insert(0, release | {"created_at": now, "published_at": now, **fields})


class GitHub:
    def __init__(self, token):
        self.token, self.repositories, self.lock = token, [], threading.Lock()
        self.url, self.requests = "", []
        self.before = lambda request: None  # sees each request first; a Response that it returns is the answer
        self.limit(5000)
        self.throttle(0)

    @property
    def env(self):
        return {"GITHUB_API_URL": self.url} | ({"GITHUB_TOKEN": self.token} if self.token else {})

    def repository(self, name="acme/widgets", *, commits=0, private=False):
        self.repositories.append(repo := Repository(name, 1000 + len(self.repositories), private))
        for _ in range(commits):
            repo.commit()
        return repo

    def limit(self, remaining, reset_in=3600):
        """The primary rate limit: so many more requests, then 403 until the reset."""
        self.remaining, self.reset = remaining, int(time.time() + reset_in)

    def throttle(self, times, retry_after=None, status=403):
        """The secondary rate limit, for the next `times` requests."""
        self.throttled, self.throttle_reply = (
            times,
            (status, {} if retry_after is None else {"Retry-After": retry_after}),
        )

    def __call__(self, request):
        if response := self.before(request):
            return response
        with self.lock:
            if time.time() >= self.reset:
                self.limit(5000)
            response = self._refuse(request) or self._route(request)
            if response.status == 200:
                body = json.dumps(response.body)
                headers = {"ETag": f'W/"{_digest(body)}"', "Content-Type": "application/json; charset=utf-8"}
                unchanged = request.headers["If-None-Match"] == headers["ETag"]
                response = Response(b"", 304, headers) if unchanged else Response(body, 200, response.headers | headers)
            free = request.path == "/rate_limit" or (response.status == 304 and request.headers["Authorization"])
            self.remaining = max(0, self.remaining - (not free))
            response.headers |= {f"X-RateLimit-{name}": value for name, value in self._quota().items()}
            return response

    def _quota(self):
        return {"limit": 5000, "remaining": self.remaining, "reset": self.reset, "resource": "core"}

    def _refuse(self, request):
        sent = request.headers["Authorization"]
        if not request.headers["User-Agent"]:
            return _problem(403, "Request forbidden by administrative rules.")
        if sent and self.token and sent.partition(" ")[2] != self.token:
            return _problem(401, "Bad credentials")
        if self.throttled:
            self.throttled -= 1
            status, headers = self.throttle_reply
            return _problem(status, "You have exceeded a secondary rate limit.", dict(headers))
        if not self.remaining and request.path != "/rate_limit":
            return _problem(403, "API rate limit exceeded.")
        return None

    def _route(self, request):
        if request.path == "/rate_limit":
            return Response({"resources": {"core": self._quota(), "graphql": self._quota()}, "rate": self._quota()})
        visible = [repo for repo in self.repositories if request.headers["Authorization"] or not repo.private]
        if found := re.fullmatch(r"/orgs/([^/]+)/repos", request.path):
            return Response([self._about(repo, request) for repo in visible if repo.name.startswith(f"{found[1]}/")])
        found = re.fullmatch(r"/(?:repos/([^/]+/[^/]+)|repositories/(\d+))(?:/(\w+)(?:/(.+))?)?", request.path)
        name, number, kind, rest = found.groups("") if found else ("",) * 4
        repo = next((repo for repo in visible if name.lower() == repo.name.lower() or number == str(repo.id)), None)
        if moved := not repo and next((repo for repo in visible if name.lower() in repo.former_names), None):
            target = request.target.replace(f"/repos/{name}", f"/repositories/{moved.id}")
            return _problem(301, "Moved Permanently", {"Location": self.url + target})
        if repo and not kind:
            return Response(self._about(repo, request))
        if repo and kind == "compare":
            return self._compare(repo, request, *rest.split("..."))
        if repo and not rest and kind in ("branches", "commits", "issues", "pulls", "releases"):
            return getattr(self, f"_{kind}")(repo, request)
        return _problem(404, "Not Found")

    def _about(self, repo, request):
        (owner, name), times = repo.name.split("/"), dict.fromkeys(["created_at", "updated_at"], "2026-01-01T00:00:00Z")
        about = {"id": repo.id, "name": name, "full_name": repo.name, "private": repo.private, "default_branch": "main"}
        return about | times | {"owner": user(owner), "organization": user(owner)}

    def _branches(self, repo, request):
        return Response([{"name": "main", "commit": {"sha": repo.head}, "protected": False}] * bool(repo.head))

    def _commits(self, repo, request):
        if not repo.head:
            return _problem(409, "Git Repository is empty.")
        head, since = request.query.get("sha", "main"), request.query.get("since", "")
        if head != "main" and head not in repo.objects:
            return _problem(404, "Not Found")
        commits = [repo.objects[sha] for sha in repo.history(None if head == "main" else head)]
        return self._page(repo, request, [c for c in commits if c["commit"]["committer"]["date"] >= since])

    def _compare(self, repo, request, base, head):
        base, head = (repo.head if name == "main" else name for name in (base, head))
        if base not in repo.objects or head not in repo.objects:
            return _problem(404, "Not Found")
        old, new = set(repo.history(base)), repo.history(head)
        if old.isdisjoint(new):
            return _problem(404, f"No common ancestor between {base} and {head}.")
        added, behind = [repo.objects[sha] for sha in reversed(new) if sha not in old], len(old.difference(new))
        paged = {"page", "per_page"} & set(request.query)
        response = self._page(repo, request, added) if paged else Response(added[-250:])
        status = ["identical", "ahead", "behind", "diverged"][bool(added) + 2 * bool(behind)]
        counts = {"ahead_by": len(added), "behind_by": behind, "total_commits": len(added)}
        response.body = {"status": status, **counts, "base_commit": repo.objects[base], "commits": response.body}
        if request.query.get("page", "1") == "1":
            response.body["files"] = [{"filename": "AUTHORS", "patch": f"+ada@{ADDRESS_DOMAIN}"}]
        return response

    def _listed(self, repo, request):
        """The issues and pull requests that a request asks for, each after its place in the order."""
        query = {"state": "open", "sort": "created", "direction": "desc"} | request.query
        wanted = [issue for issue in repo.issues.values() if query["state"] in ("all", issue["state"])]
        placed = [(f"{issue[query['sort'] + '_at']}{issue['number']:09}", issue) for issue in wanted]
        return sorted(placed, reverse=query["direction"] == "desc")

    def _issues(self, repo, request):
        query, size = request.query, min(100, int(request.query.get("per_page", 30)))
        placed = [pair for pair in self._listed(repo, request) if pair[1]["updated_at"] >= query.get("since", "")]
        page, ascending = int(query.get("page", 1)), query.get("direction") == "asc"
        if after := query.get("after"):
            placed = [pair for pair in placed if pair[0] != after and (pair[0] > after) == ascending]
        elif page > 10:
            return _problem(422, "Pagination with the page parameter is not supported for large datasets.")
        else:
            placed = placed[(page - 1) * size :]
        links = {"next": {"after": placed[size - 1][0], "page": page + 1}} if len(placed) > size else {}
        return Response([issue for _, issue in placed[:size]], headers=self._links(repo, request, links))

    def _pulls(self, repo, request):
        pulls = [dict(issue) for _, issue in self._listed(repo, request) if "pull_request" in issue]
        for pull in pulls:
            pull |= {**pull.pop("pull_request"), "draft": False, "head": {"ref": "mend"}, "base": {"ref": "main"}}
        return self._page(repo, request, pulls)

    def _releases(self, repo, request):
        return self._page(repo, request, repo.releases)

    def _page(self, repo, request, items):
        size, page = min(100, int(request.query.get("per_page", 30))), int(request.query.get("page", 1))
        last = -(-len(items) // size)
        pages = ({"prev": page - 1, "first": 1} if page > 1 else {}) | (
            {"next": page + 1, "last": last} if page < last else {}
        )
        links = self._links(repo, request, {name: {"page": number} for name, number in pages.items()})
        return Response(items[(page - 1) * size : page * size], headers=links)

    def _links(self, repo, request, links):
        url = self.url + re.sub(r"^/repos/[^/]+/[^/]+", f"/repositories/{repo.id}", request.path)
        header = ", ".join(f'<{url}?{urlencode(request.query | own)}>; rel="{name}"' for name, own in links.items())
        return {"Link": header} if links else {}


@contextmanager
def github_server(token=None):
    """With `token`, any other one gets 401. A private repository gets 404 without one."""
    github = GitHub(token)
    with serve(github) as server:
        github.url, github.requests = server.url, server.requests
        yield github
