"""Sending spans to a collector by OTLP/HTTP, in protobuf, which every receiver takes."""

import base64
import contextlib
import time
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

import httpx2
from google.protobuf.json_format import ParseDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tracer.errors import TracerError
from tracer.formats.otel.exporting import request_of, spans_of
from tracer.model import Json, Run
from tracer.record.exchange import parse_tags
from tracer.text import one_line, plural

_BATCH_BYTES = 2**20
_RETRYABLE = (429, 502, 503, 504)
_WAITS = (0.5, 2, 8)


def send(families: Iterable[list[Run]], endpoint: str, headers: str = "") -> int:
    """Returns how many spans were taken. `headers` is `name=value,…`, as in OTEL_EXPORTER_OTLP_HEADERS."""
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise TracerError("The endpoint must be an OTLP/HTTP address, such as http://localhost:4318.")
    url = endpoint if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()
    place = parts.netloc.rpartition("@")[2]  # the rest of a URL can hold a credential
    fields = {name: unquote(value) for name, value in parse_tags(headers).items()}
    sent = 0
    try:
        with httpx2.Client(headers={**fields, "content-type": "application/x-protobuf"}, timeout=30) as client:
            for spans in _batches(span for runs in families for span in spans_of(runs)):
                body = ParseDict(request_of(spans), ExportTraceServiceRequest()).SerializeToString()
                if refusal := _refusal(_post(client, url, body)):
                    raise TracerError(f"The collector at {place} {refusal}, after taking {plural(sent, 'span')}.")
                sent += len(spans)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeEncodeError) as error:
        raise TracerError(
            f"Cannot send to the collector at {place} ({type(error).__name__}), which took {plural(sent, 'span')}. "
            "Is that its OTLP/HTTP port, usually 4318?"
        ) from None
    return sent


def _batches(spans: Iterable[Json]) -> Iterator[list[Json]]:
    batch, size = [], 0
    for span in spans:
        # OTLP's JSON has ids in hex, and protobuf's own parser wants base64.
        ids = ("traceId", "spanId", "parentSpanId")
        batch.append({**span, **{key: base64.b64encode(bytes.fromhex(span[key])).decode() for key in ids}})
        size += sum(50 + len(each["value"].get("stringValue", "")) for each in span["attributes"])
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _post(client: httpx2.Client, url: str, body: bytes) -> httpx2.Response:
    response = client.post(url, content=body)
    for wait in _WAITS:
        if response.status_code not in _RETRYABLE:
            break
        asked = response.headers.get("retry-after", "")
        time.sleep(min(60, int(asked)) if asked.isdecimal() else wait)
        response = client.post(url, content=body)
    return response


def _refusal(response: httpx2.Response) -> str | None:
    if not response.is_success:
        return f"answered HTTP {response.status_code} ({one_line(response.text, 200) or response.reason_phrase})"
    if response.headers.get("content-type", "").startswith("text/html"):
        return "answered with a web page, so this is not its OTLP path"
    with contextlib.suppress(DecodeError):
        partial = ExportTraceServiceResponse.FromString(response.content).partial_success
        if partial.rejected_spans:
            return f"rejected {plural(partial.rejected_spans, 'span')} ({one_line(partial.error_message, 200)})"
    return None
