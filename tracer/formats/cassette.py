"""vcrpy cassettes, in YAML or JSON: HTTP exchanges, which become runs just as if they had been recorded."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPMethod
from typing import Any
from urllib.parse import unquote, urlsplit

from tracer.formats.dialogue import Family, moment, run_id
from tracer.formats.nesting import check_depth
from tracer.formats.source import GZIP_MAGIC, Source
from tracer.model import Json, Notice, Run
from tracer.record.exchange import Exchange
from tracer.record.tracker import Labels, Tracker
from tracer.wire import ANTHROPIC, RESPONSES, WireError, api_for
from tracer.wire.sse import STREAM_TYPE

MANY = False
_YAML = re.compile(r"(?:\A|[\r\n])interactions:")
_CLOUD_MESSAGES = re.compile(r"/anthropic/models/claude[^/]{0,99}Predict$|anthropic\.claude[^/]{0,99}/invoke$")
"""Where Vertex and Bedrock serve Anthropic's Messages API."""
_STREAM = re.compile(rb"\s*(?:event|data)?:")


def looks_like_yaml(head: str) -> bool:
    return _YAML.search(head) is not None


def yaml_documents(source: Source) -> Iterator[Any]:
    from tracer.formats.plain_yaml import load

    document = load(source.text())
    check_depth(document)
    yield document


def recognises(first: Any) -> bool:
    return isinstance(first, dict) and isinstance(first.get("interactions"), list)


def read(source: Source, documents: Iterable[Any]) -> Iterator[Family]:
    for cassette in documents:
        yield partial(_build, cassette["interactions"] or [], source)


def _build(interactions: list[Json], source: Source) -> list[Run]:
    tracker = Tracker(Labels("cassette"), None)
    bodies = []
    for number, interaction in enumerate(interactions, 1):
        if (exchange := _exchange(interaction["request"], interaction["response"])) is None:
            continue
        try:
            _take(tracker, exchange)
            bodies.append(run_id(exchange.request_body.hex(), exchange.chunks[0].hex()))
        except WireError as error:
            source.warn(f"interaction {number} was left out: {error}")
    runs = sorted(tracker.finish_all(), key=lambda run: run.parent is not None)
    digest = run_id(bodies)
    ids = {run.id: run_id(digest, place) for place, run in enumerate(runs)}
    for run in runs:
        run.name = run.name if run.parent else tracker.reader.masker.text(source.stem)
        run.id, run.parent = ids[run.id], ids.get(run.parent or "")
    return runs


def _take(tracker: Tracker, exchange: Exchange) -> None:
    """Cassettes can be saved without their requests' bodies, and some clients' always are."""
    if exchange.request_body:
        tracker.take(exchange)
        return
    exchange.request_body = b'{"input":[]}' if exchange.api == RESPONSES.name else b'{"messages":[]}'
    asked, outcome = tracker.reader.request(exchange), tracker.reader.outcome(exchange)
    live, evidence = tracker.open(asked, exchange)
    live.builder.notice(Notice(reason="unseen", text="The cassette does not hold the request."))
    tracker.close(live, asked, exchange, outcome, evidence)


def _exchange(request: Json, response: Json) -> Exchange | None:
    path = _CLOUD_MESSAGES.sub(ANTHROPIC.path, unquote(urlsplit(request["uri"]).path))
    api = api_for(HTTPMethod(str(request["method"]).strip().upper()), path)
    if api is None:
        return None
    request_headers, request_body = _message(request)
    headers, body = _message(response)
    status = response["status_code"] if "status_code" in response else response["status"]["code"]
    if int(status) not in range(100, 1000):
        raise ValueError(f"{status} is no HTTP status")
    # Cassettes are often saved without their headers.
    headers.setdefault("content-type", STREAM_TYPE if _STREAM.match(body) else "application/json")
    started_at = None
    with contextlib.suppress(KeyError, ValueError):
        started_at = moment(parsedate_to_datetime(headers["date"]).isoformat())
    return Exchange(api.name, request["uri"], request_headers, request_body, started_at, int(status), headers, [body])


def _message(side: Json) -> tuple[dict[str, str], bytes]:
    """The headers and the body. `parsed_body` is how Pydantic AI's serializer keeps JSON."""
    headers = {
        str(name).lower(): ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in (side.get("headers") or {}).items()
    }
    body = side.get("body") or side.get("content") or b""
    if "parsed_body" in side:
        body = json.dumps(side["parsed_body"], default=str)
    elif isinstance(body, dict):
        body = body["string"] or b"" if "string" in body else json.dumps(body, default=str)
    if isinstance(body, str):
        body = body.encode(errors="backslashreplace")
    if body.startswith(GZIP_MAGIC):
        headers["content-encoding"] = "gzip"
    elif body.lstrip().startswith(b"{") or _STREAM.match(body):  # vcrpy decodes bodies and leaves the header
        headers.pop("content-encoding", None)
    return headers, body
