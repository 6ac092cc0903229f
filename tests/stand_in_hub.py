"""Enough of the Hugging Face Hub's HTTP interface, on loopback, for the real client to upload and download."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
from huggingface_hub import constants

TOKEN = "hf_stand_in"


class Repo:
    def __init__(self, private):
        self.private, self.commits = private, {}
        self.commit({})

    def commit(self, files):
        self.head = f"{len(self.commits) + 1:040x}"
        self.commits[self.head] = next(reversed(self.commits.values()), {}) | files

    @property
    def files(self):
        return self.commits[self.head]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        name, action, revision, file = match.groups() if match else [None] * 4
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and self.headers["Authorization"] != f"Bearer {TOKEN}"):
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        sha = repo.head if revision in (None, "main") else revision
        files = repo.commits[sha]
        oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if action == "tree":
            return self.reply([{"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files])
        if action != "resolve":
            siblings = [{"rfilename": name} for name in files]
            return self.reply({"id": name, "sha": sha, "private": bool(repo.private), "siblings": siblings})
        if file not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        return self.reply(files[file], ETag=f'"{oids[file]}"', X_Repo_Commit=sha)

    do_HEAD = do_GET

    def do_POST(self):
        path, body = urlsplit(self.path).path, self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/validate-yaml":
            return self.reply({})
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid token"}, 401)
        if path == "/api/repos/create":
            wish = json.loads(body)
            name = f"{wish['organization']}/{wish['name']}"
            self.server.repos.setdefault(name, Repo(wish.get("private") or wish.get("visibility") == "private"))
            return self.reply({"url": f"{constants.ENDPOINT}/{name}"})
        name, action = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", path).groups()
        if action == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply({"files": [{"path": file["path"], **modes} for file in json.loads(body)["files"]]})
        added = [entry["value"] for entry in map(json.loads, body.splitlines()) if entry["key"] == "file"]
        repo = self.server.repos[name]
        repo.commit({file["path"]: base64.b64decode(file["content"]) for file in added})
        return self.reply({"commitUrl": f"{constants.ENDPOINT}/{name}/commit/{repo.head}", "commitOid": repo.head})


@contextmanager
def stand_in_hub(monkeypatch, home):
    """Point the client at a new server, with an empty cache and no login. Yields the server: `repos`, `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.requests = {}, []
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "cache"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
