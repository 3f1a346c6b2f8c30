"""As much of the Hugging Face Hub's HTTP interface as publishing and downloading need."""

import base64
import hashlib
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}  # (repository, revision) -> (commit, files)
        self.tokens = set()
        self.gated = set()
        self.truncated = set()  # repositories whose weights arrive incomplete
        self.forbidden = set()
        self.private = set()
        self.next_delay = 0  # seconds before the next answer to a GET or HEAD
        self.requests = []

    def commit(self, repo, files):
        sha = hashlib.sha1(b"".join(k.encode() + v for k, v in files.items())).hexdigest()
        self.revisions[repo, "main"] = self.revisions[repo, sha] = sha, files
        return sha

    def get_files(self, repo):
        return self.revisions[repo, "main"][1]


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, (repo, _, rest) = self.server, self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        hub.requests.append(self.path)
        delay, hub.next_delay = hub.next_delay, 0
        time.sleep(delay)
        if self.path.startswith("/api/models/"):
            repo = self.path.removeprefix("/api/models/").partition("?")[0]
            sha, files = hub.revisions[repo, "main"]
            siblings = [{"rfilename": name} for name in files]
            info = {"id": repo, "sha": sha, "private": repo in hub.private, "siblings": siblings}
            return self.send_reply(200, info)
        if repo in hub.forbidden:
            return self.send_reply(403, {}, {"X-Error-Message": "blocked by policy"})
        if repo in hub.gated and self.headers["Authorization"] != "Bearer granted":
            return self.send_reply(403, {}, {"X-Error-Code": "GatedRepo"})
        if (repo, revision) not in hub.revisions:
            code = "RevisionNotFound" if (repo, "main") in hub.revisions else "RepoNotFound"
            return self.send_reply(404, {}, {"X-Error-Code": code})
        sha, files = hub.revisions[repo, revision]
        if name not in files:
            return self.send_reply(404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha})
        content = files[name]
        headers = {"X-Repo-Commit": sha, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        if self.command == "GET" and repo in hub.truncated and name.endswith("safetensors"):
            content = content[:1000]
        if span := self.headers["Range"]:
            return self.send_reply(206, content[int(span[6:].partition("-")[0]) :], headers)
        return self.send_reply(200, content, headers)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append(self.path)
        hub.tokens.add(self.headers["Authorization"])
        if self.path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization']}/{request['name']}"
            if (repo, "main") in hub.revisions:
                return self.send_reply(409, {"url": f"{hub.url}/{repo}"})
            hub.commit(repo, {".gitattributes": b""})
            if request.get("private") or request.get("visibility") == "private":
                hub.private.add(repo)
            return self.send_reply(200, {"url": f"{hub.url}/{repo}"})
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            modes = [
                {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files
            ]
            return self.send_reply(200, {"files": modes})
        if "/commit/" in self.path:
            repo = self.path.removeprefix("/api/models/").partition("/commit/")[0]
            files = [json.loads(line)["value"] for line in body.splitlines()[1:]]
            added = {file["path"]: base64.b64decode(file["content"]) for file in files}
            sha = hub.commit(repo, hub.get_files(repo) | added)
            return self.send_reply(
                200, {"commitUrl": f"{hub.url}/{repo}/commit/{sha}", "commitOid": sha}
            )
        return self.send_reply(200, {})

    def send_reply(self, status, content, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
