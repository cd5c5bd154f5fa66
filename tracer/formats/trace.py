"""Trace files (`*.trace.jsonl`): versioned, self-contained, and one step a line, so that they read well in a diff.

Each line is an object whose first key says what it is: `tracer` (the format version, with a run's header), `step`,
`message`, `response` or `finding`. A file can hold several runs, such as an agent and its sub-agents.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tracer.model import STEP_TYPES, Exchanged, Finding, Json, Message, Response, Result, Run, Step, Steps, blocks_of

VERSION = 1

# A long text that a step holds already is written in a message as this mark and a number.
_SAME_AS = "\x1a"
_LONG = 120


def recognises(first: Any) -> bool:
    return isinstance(first, dict) and "tracer" in first and "run" in first


def write(runs: Iterable[Run]) -> Iterator[bytes]:
    for run in runs:
        for line in _lines(run):
            yield json.dumps(line, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _lines(run: Run) -> Iterator[Json]:
    header = run.model_dump(exclude_none=True)
    if run.status == "running":
        header["status"] = "incomplete"
    yield {"tracer": VERSION, "run": header, "steps": len(run.steps), "messages": len(run.messages)}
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


def read(lines: Iterable[Any]) -> Iterator[Run]:
    """Raises `ValueError` with the number of the line that is wrong."""
    reading: _Reading | None = None
    for number, line in enumerate(lines, 1):
        if recognises(line) and reading is not None:
            yield reading.finish()
        try:
            if recognises(line):
                reading = _Reading(line)
            elif reading is not None:
                reading.take(line)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise ValueError(f"record {number} of the trace: {cause}") from error
    if reading is not None:
        yield reading.finish()


class _Reading:
    def __init__(self, header: Json) -> None:
        if header["tracer"] > VERSION:
            raise ValueError(
                f"it has format {header['tracer']}, and this tracer reads up to {VERSION}. Upgrade tracer."
            )
        self._expected = header["steps"], header["messages"]
        self._steps = Steps()
        self._messages: list[Json] = []
        self._responses: dict[int, Response] = {}
        self._shared: Json = {}
        self._run = Run(**header["run"], steps=self._steps, messages=self._messages, responses=self._responses)

    def take(self, line: Json) -> None:
        if "step" in line:
            self._step(dict(line))
        elif "message" in line:
            self._messages.append(_map_strings(line["body"], self._text))
        elif "response" in line:
            body = base64.b64decode(line["base64"]) if "base64" in line else line["body"].encode()
            self._responses[line["response"]] = Response(line["status"], line["headers"], body)
        else:
            self._run.findings.append(Finding(**line["finding"]))

    def finish(self) -> Run:
        if (len(self._steps), len(self._messages)) != self._expected:
            steps, messages = self._expected
            raise ValueError(
                f"the trace is cut short: it has {len(self._steps)} of its {steps} steps "
                f"and {len(self._messages)} of its {messages} messages"
            )
        return self._run

    def _step(self, fields: Json) -> None:
        if fields.pop("step") != len(self._steps):
            raise ValueError(f"step {len(self._steps)} should stand here")
        request = fields.get("request")
        step = STEP_TYPES[fields["kind"]](**fields, index=len(self._steps))
        if isinstance(step, Exchanged) and request is not None:
            if step.request.base is not None and not 0 <= step.request.base < step.index:
                raise ValueError("a request must build on an earlier one")
            self._shared.update({key: request[key] for key in ("params", "headers") if key in request})
            vars(step.request).update(self._shared)
        self._steps.append(step)

    def _text(self, text: str) -> str:
        if not text.startswith(_SAME_AS):
            return text
        if text.startswith(_SAME_AS * 2):
            return text[1:]
        index, place = map(int, text[1:].split("."))
        return _texts(self._steps[index])[place]
