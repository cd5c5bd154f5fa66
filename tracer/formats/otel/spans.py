"""Spans, out of whichever envelope holds them: OTLP, Jaeger's JSON, or an SDK's or back end's plain dump."""

import base64
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tracer.formats.dialogue import moment
from tracer.formats.nesting import parsed
from tracer.model import Json

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_WRAPPERS = ("data", "spans", "traces", "trace", "result")
_SPAN_ID = ("spanId", "span_id", "spanID", "context.span_id")
_PARENT_ID = ("parentSpanId", "parent_span_id", "parent_id", "parentId", "parentSpanID")


@dataclass(slots=True, eq=False)
class Span:
    trace: str
    id: str
    parent: str | None
    name: str
    start: float | None
    end: float | None
    attributes: Json
    """By dotted name, also where the file nests them."""
    events: list[tuple[str, Json]] = field(default_factory=list)
    error: str | None = None
    service: str | None = None


def first(fields: Json, *names: str) -> Any:
    """The value under the first of these names that has one."""
    return next((value for name in names if (value := fields.get(name)) is not None and value != ""), None)


def holds_spans(document: Any) -> bool:
    return next(_raw_spans(document, None), None) is not None


def read_spans(document: Any) -> Iterator[Span]:
    return (_span(raw, service) for raw, service in _raw_spans(document, None))


def read_logs(document: Any) -> Iterator[tuple[tuple[str, str], tuple[str, Json]]]:
    """OTLP's log records as events, each after the trace and span that it is for. Content is often sent so."""
    for resource in (document.get("resourceLogs") if isinstance(document, dict) else None) or ():
        for scope in resource.get("scopeLogs") or ():
            for record in scope.get("logRecords") or ():
                name, fields = _event(record)
                body = parsed(_plain(record.get("body")))
                key = _id(record.get("traceId")) or "", _id(record.get("spanId")) or ""
                yield key, (name, {**fields, **body} if isinstance(body, dict) else fields)


def _raw_spans(value: Any, service: str | None) -> Iterator[tuple[Json, str | None]]:
    if isinstance(value, list):
        for each in value:
            yield from _raw_spans(each, service)
    elif not isinstance(value, dict):
        return
    elif _is_span(value):
        yield value, _service(value) or service
    elif isinstance(value.get("processes"), dict):
        for raw in value["spans"]:
            yield raw, value["processes"].get(raw.get("processID"), {}).get("serviceName")
    else:
        for name in (*_RESOURCES, *_SCOPES, *_WRAPPERS):
            if name in value:
                yield from _raw_spans(value[name], _service(value) or service)


def _is_span(fields: Json) -> bool:
    context = fields.get("context")
    has_id = first(fields, *_SPAN_ID) is not None or (isinstance(context, dict) and "span_id" in context)
    return has_id and ("name" in fields or "operationName" in fields)


def _service(fields: Json) -> Any:
    resource = fields.get("resource")
    return _attributes(resource.get("attributes", resource)).get("service.name") if isinstance(resource, dict) else None


def _span(raw: Json, service: str | None) -> Span:
    ids = {**(raw.get("context") or {}), **raw}
    attributes = _attributes(first(raw, "attributes", "tags", "span_attributes"))
    for name, value in raw.items():
        if name.startswith("attributes.") and value is not None:  # the columns of a data frame
            _flatten(name.removeprefix("attributes."), value, attributes)
    if "span_kind" in raw:
        attributes.setdefault("openinference.span.kind", raw["span_kind"])
    start = moment(first(raw, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"))
    end = moment(first(raw, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"))
    if start is not None and "operationName" in raw:
        end = moment(start + (raw.get("duration") or 0) / 1e6)
    events = [_event(each) for each in first(raw, "events", "span_events", "logs") or ()]
    return Span(
        trace=_id(first(ids, "traceId", "trace_id", "traceID", "context.trace_id")) or "",
        id=_id(first(ids, *_SPAN_ID)) or "",
        parent=_id(_parent(raw)),
        name=str(first(raw, "name", "operationName")),
        start=start,
        end=end,
        attributes=attributes,
        events=events,
        error=_error(raw, attributes, events),
        service=service,
    )


def _parent(raw: Json) -> Any:
    if references := raw.get("references"):
        return min(references, key=lambda reference: reference.get("refType") != "CHILD_OF").get("spanID")
    parent = first(raw, "parent", "parentSpanContext")
    return first(parent, *_SPAN_ID) if isinstance(parent, dict) else first(raw, *_PARENT_ID) or parent


def _id(value: Any) -> str | None:
    """Hex without leading zeros, from a number, from hex, or from base64 as protobuf's own JSON has it."""
    text = f"{value:x}" if isinstance(value, int) else str(value or "")
    if text.endswith("="):
        with contextlib.suppress(ValueError):
            text = base64.b64decode(text).hex()
    return text.lower().removeprefix("0x").lstrip("0") or None


def _event(raw: Json) -> tuple[str, Json]:
    attributes = _attributes(first(raw, "attributes", "fields"))
    return str(first(raw, "name", "event_name", "eventName") or first(attributes, "event", "event.name")), attributes


def _error(raw: Json, attributes: Json, events: list[tuple[str, Json]]) -> str | None:
    status = raw["status"] if isinstance(raw.get("status"), dict) else {"code": raw.get("status"), **raw}
    code = first(status, "code", "status_code") or attributes.get("otel.status_code")
    if not (code == 2 or str(code).upper().endswith("ERROR") or attributes.get("error") is True):
        return None
    raised = next((fields.get("exception.message") for name, fields in events if name == "exception"), None)
    said = first(status, "message", "description", "status_message") or attributes.get("otel.status_description")
    return str(said or raised or attributes.get("error.type") or "error")


def _attributes(given: Any) -> Json:
    flat: Json = {}
    given = parsed(given)
    for name, value in (_pairs(given) if isinstance(given, list) else given or {}).items():
        _flatten(name, value, flat)
    return flat


def _pairs(pairs: list[Json]) -> Json:
    return {pair["key"]: _plain(pair.get("value")) for pair in pairs}


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    if kind.startswith("array"):
        return [_plain(each) for each in (inner or {}).get("values") or ()]
    if kind.startswith("kvlist"):
        return _pairs((inner or {}).get("values") or [])
    return int(inner or 0) if kind.startswith("int") else inner


def _flatten(name: str, value: Any, flat: Json) -> None:
    """A structured value stays under its own name too."""
    flat[name] = value
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            _flatten(f"{name}.{key}", each, flat)
