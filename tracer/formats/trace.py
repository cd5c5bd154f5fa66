"""Trace files (`*.trace.jsonl`): versioned, self-contained, and one step a line, so that they read well in a diff.

Each line is an object whose first key says what it is: `tracer` (the format version, with a run's header), `step`,
`message`, `response` or `finding`. A file can hold several runs, such as an agent and its sub-agents.
"""

import base64
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from tracer.formats import json_text
from tracer.formats.dialogue import Family
from tracer.formats.integrity import check_api, check_run
from tracer.formats.source import Source
from tracer.model import STEP_TYPES, Exchanged, Finding, Json, Message, Response, Result, Run, Step, Steps, blocks_of
from tracer.record import logprobs
from tracer.record.exchange import Exchange
from tracer.record.reading import Reader

VERSION = 1
MANY = True

# A long text that a step holds already is written in a message as this mark and a number.
_SAME_AS = "\x1a"
_LONG = 120


def recognises(first: Any) -> bool:
    return isinstance(first, dict) and "tracer" in first and "run" in first


def write(runs: Iterable[Run]) -> Iterator[bytes]:
    for run in runs:
        yield from map(json_text.document, _lines(run))


def _lines(run: Run) -> Iterator[Json]:
    header = run.model_dump(exclude_none=True)
    if run.status == "running":
        header["status"] = "incomplete"
    yield {"tracer": VERSION, "run": header, **_counts(run)}
    texts: dict[str, str] = {}
    shared: Json = {}
    for step in run.steps:
        fields = step.model_dump(exclude_defaults=True, exclude={"index", "kind", "request"})
        if isinstance(step, Exchanged):
            request = step.request.model_dump(exclude_defaults=True, exclude={"params", "headers"})
            now = {"params": step.request.params, "headers": step.request.headers}
            fields["request"] = {**request, **{key: now[key] for key in now if now[key] != shared.get(key)}}
            shared = now
        yield {"step": step.index, "kind": step.kind, **fields}
        for place, text in enumerate(_texts(step)):
            if len(text) >= _LONG:
                texts.setdefault(text, f"{_SAME_AS}{step.index}.{place}")
    for place, message in enumerate(run.messages):
        body = _map_strings(message, lambda text: texts.get(text) or _SAME_AS * text.startswith(_SAME_AS) + text)
        yield {"message": place, "body": body}
    for index, response in run.responses.items():
        yield {"response": index, "status": response.status, "headers": response.headers, **_body_field(response)}
    for finding in run.findings:
        yield {"finding": finding.model_dump(exclude_defaults=True)}


def _counts(run: Run) -> dict[str, int]:
    return {name: len(getattr(run, name)) for name in ("steps", "messages", "responses", "findings")}


def _body_field(response: Response) -> Json:
    try:
        return {"body": response.body.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(response.body).decode()}


def _texts(step: Step) -> list[str]:
    if not isinstance(step, Message | Result | Exchanged):
        return []
    return [str(block.get("text") or block.get("thinking") or "") for block in blocks_of(step.content)]


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_strings(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def read(source: Source, documents: Iterable[Any]) -> Iterator[Family]:
    reader = Reader() if source.mask else None
    lines: list[tuple[int, Any]] = []
    members: list[Any] = []
    for document in documents:
        if recognises(document):
            if document["tracer"] != VERSION:
                found = document["tracer"]
                raise ValueError(f"it has format {found!r}, and this tracer reads up to {VERSION}. Upgrade tracer.")
            if lines and document["run"].get("parent") not in members:
                yield partial(_build, lines, source, reader)
                lines, members = [], []
            members.append(document["run"]["id"])
        lines.append((source.line, document))
    yield partial(_build, lines, source, reader)


def _build(lines: list[tuple[int, Any]], source: Source, reader: Reader | None) -> list[Run]:
    readings: list[_Reading] = []
    for source.line, line in lines:
        if recognises(line):
            readings.append(_Reading(line, reader))
        elif readings:
            readings[-1].take(line)
        else:
            raise ValueError("a trace must start with a run's header")
    source.line = 1
    return [reading.finish() for reading in readings]


class _Reading:
    """A file from elsewhere may hold keys, so all of it is masked."""

    def __init__(self, header: Json, reader: Reader | None) -> None:
        self._reader = reader
        self._header = header
        self._steps = Steps()
        self._messages: list[Json] = []
        self._responses: dict[int, Response] = {}
        self._shared: Json = {}
        fields = self._masked(header["run"])
        self._run = Run(**fields, findings=[], steps=self._steps, messages=self._messages, responses=self._responses)

    def take(self, line: Json) -> None:
        if "step" in line:
            self._step(dict(self._masked(line)))
        elif "message" in line:
            if line["message"] != len(self._messages) or not isinstance(line["body"], dict):
                raise ValueError(f"message {len(self._messages)} should stand here")
            self._messages.append(_map_strings(self._masked(line["body"]), self._text))
        elif "response" in line:
            self._response(line)
        else:
            self._run.findings.append(Finding(**self._masked(line["finding"])))

    def finish(self) -> Run:
        for name, count in _counts(self._run).items():
            if count < self._header.get(name, 0):
                raise ValueError(f"the trace is cut short: it has {count} of its {self._header[name]} {name}")
        check_run(self._run)
        return self._run

    def _masked(self, value: Any) -> Any:
        return logprobs.masked(value, self._reader.masker) if self._reader else value

    def _step(self, fields: Json) -> None:
        if fields.pop("step") != len(self._steps):
            raise ValueError(f"step {len(self._steps)} should stand here")
        if fields["kind"] not in STEP_TYPES:
            raise ValueError(f"{fields['kind']!r} is no kind of step")
        step = STEP_TYPES[fields["kind"]](**fields, index=len(self._steps))
        if isinstance(step, Exchanged):
            check_api(step)
            given = [key for key in ("params", "headers") if key in fields["request"]]
            for key in given:
                value = getattr(step.request, key)
                self._shared[key] = self._reader.masker.params(value) if self._reader else value
            vars(step.request).update(self._shared)
        self._steps.append(step)

    def _response(self, line: Json) -> None:
        index, status = line["response"], line["status"]
        step = self._steps[index] if index in range(len(self._steps)) else None
        if not isinstance(step, Exchanged) or status not in range(1000):
            raise ValueError("a response needs an HTTP status, and a turn or attempt to belong to")
        body = base64.b64decode(line["base64"]) if "base64" in line else line["body"].encode()
        headers = {name: str(value) for name, value in line["headers"].items() if name != "content-encoding"}
        if self._reader is None:
            self._responses[step.index] = Response(int(status), headers, body)
            return
        # As if it had just been recorded, since a key can be split over stream events.
        exchange = Exchange(step.request.api, "", {}, b"", status=int(status), response_headers=headers, chunks=[body])
        if response := self._reader.outcome(exchange).response:
            self._responses[step.index] = response

    def _text(self, text: str) -> str:
        if not text.startswith(_SAME_AS):
            return text
        if text.startswith(_SAME_AS * 2):
            return text[1:]
        try:
            index, place = map(int, text[1:].split("."))
            return _texts(self._steps[index])[place]
        except (ValueError, IndexError):
            raise ValueError("a message refers to text that no step holds") from None
