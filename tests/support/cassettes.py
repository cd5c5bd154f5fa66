"""The recorded HTTP traffic of the corpus, as plain bytes."""

import gzip
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

import yaml

from tests.support import SHARED

CORPUS = SHARED / "corpus"


@dataclass
class Recorded:
    method: str
    target: str
    request: bytes
    status: int
    headers: dict
    body: bytes


def expectations():
    lines = (CORPUS / "expected.jsonl").read_text().splitlines() if CORPUS.is_dir() else []
    return [row for row in map(json.loads, lines) if row["file"].startswith(("anthropic/", "openai/"))]


def read(name):
    path = CORPUS / name
    if path.suffix == ".sse":
        request = b'{"model": "m", "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'
        return [
            Recorded("POST", "/v1/messages", request, 200, {"content-type": "text/event-stream"}, path.read_bytes())
        ]
    return [_recorded(**each) for each in yaml.load(path.read_bytes(), yaml.CSafeLoader)["interactions"]]


def _recorded(request, response):
    body = _body(response)
    headers = {k.lower(): v[0] for k, v in response["headers"].items() if k.lower() in ("content-type", "request-id")}
    if body.startswith(gzip.compress(b"")[:2]):
        headers["content-encoding"] = "gzip"
    url = urlsplit(request["uri"])
    target = url.path + (f"?{url.query}" if url.query else "")
    return Recorded(request["method"], target, _body(request), response["status"]["code"], headers, body)


def _body(side):
    if "parsed_body" in side:
        return json.dumps(side["parsed_body"]).encode()
    body = side.get("body") or ""
    body = body["string"] if isinstance(body, dict) else body
    return body.encode() if isinstance(body, str) else body
