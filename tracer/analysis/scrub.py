"""Copies of runs with personal data swapped for consistent stand-ins, so that their findings survive."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tracer.analysis.scrub_text import StandIns
from tracer.model import Call, Decision, Exchanged, Finding, Message, Response, Result, Run, Step, Steps, has_media
from tracer.text import plural
from tracer.wire import APIS, Answer

R = TypeVar("R", bound=Run)
Patterns = Iterable[str | re.Pattern[str]]

SCRUBBED_TAG = "scrubbed"

# The format's own words and ids, and what the API checks byte for byte. In a call's arguments no name is special.
_STRUCTURE = frozenset(
    {"type", "kind", "role", "object", "api", "model", "priced_as", "status", "verdict", "failure", "severity", "rule"}
    | {"id", "call", "calls", "call_id", "tool_use_id", "tool_call_id", "response_id", "request_id"}
    | {"previous_message_id", "previous_response_id", "stop_reason", "finish_reason", "grouped_by", "signature"}
)
_OPAQUE_DATA = ("base64", "redacted_thinking")
_ACCOUNT_FIELDS = ("user_id", "user", "safety_identifier")
_HOME = re.compile(r"(?:/home/|/Users/|\\Users\\+)([\w.-]+)")


def scrub(run: R, patterns: Patterns = ()) -> R:
    """Swap e-mail addresses, phone numbers and whatever the regular expressions match."""
    return scrub_runs([run], patterns)[0]


def scrub_runs(runs: Sequence[R], patterns: Patterns | StandIns = ()) -> list[R]:
    """Like `scrub`, with the same stand-ins in all the runs."""
    scrubber = _Scrubber(patterns if isinstance(patterns, StandIns) else StandIns(patterns))
    # A phone number is known by its punctuation or label, and may stand bare in an earlier step.
    for run in runs:
        scrubber.survey(run)
    return [scrubber.run(run) for run in runs]


def personal_data(runs: Sequence[Run]) -> list[str]:
    """What in these runs is recognisably personal, as counts. Names and addresses cannot be recognised."""
    scrubber, media = _Scrubber(StandIns()), 0
    for run in runs:
        scrubber.survey(run)
        media += sum(has_media(step.content) for step in run.steps if isinstance(step, Message | Result))
    found, raw = scrubber.stand_ins, not all(SCRUBBED_TAG in run.tags for run in runs)
    counts = {
        "e-mail address": len(found.emails) * raw,
        "phone number": len(found.phones) * raw,
        "account id": len(found.others) * raw,
        "home folder name": len(scrubber.homes),
        "attachment": media,
    }
    return [plural(count, noun).replace("addresss", "addresses") for noun, count in counts.items() if count]


class _Scrubber:
    def __init__(self, stand_ins: StandIns) -> None:
        self.stand_ins = stand_ins
        self.homes: set[str] = set()
        self._texts: dict[str, str] = {}

    def survey(self, run: Run) -> None:
        for step in run.steps:
            self._step(step)
        self.homes.update(name for text in self._texts for name in _HOME.findall(text))
        self._texts.clear()

    def run(self, run: R) -> R:
        steps = Steps(self._step(step) for step in run.steps)
        apis = {step.index: step.request.api for step in steps if isinstance(step, Exchanged)}
        shortened = self.stand_ins.shortened
        return run.model_copy(
            update={
                "steps": steps,
                "messages": [self._json(message) for message in run.messages],
                "responses": {index: self._response(apis[index], each) for index, each in run.responses.items()},
                "findings": [Finding(**self._json(each.model_dump(), swap=shortened)) for each in run.findings],
                "name": shortened(run.name),
                "tags": {**self._json(run.tags, is_data=True), SCRUBBED_TAG: "true"},
            }
        )

    def _step(self, step: Step) -> Step:
        fields = step.model_dump()
        own = {"reason": fields.pop("reason")} if step.kind == "notice" else {}
        if isinstance(step, Call | Decision):
            own["arguments"] = self._json(fields.pop("arguments"), is_data=True)
        return type(step)(**self._json(fields), **own)

    def _response(self, api_name: str, response: Response) -> Response:
        """A value can be split over stream events, so a body that holds one is written again from its answer."""
        api = APIS[api_name]
        answer = api.read_response(response)
        found = [answer.document, answer.error, answer.leftovers]
        if found == [None, None, []]:
            body = self._text(response.body.decode(errors="replace")).encode()
        elif (swapped := self._json(found)) == found:
            return response
        else:
            body = api.write_response(Answer(swapped[0], answer.failure, swapped[1]), stream=response.is_stream).body
        return Response(response.status, response.headers, body)

    def _text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = self.stand_ins.text(text)
        return self._texts[text]

    def _json(self, value: Any, is_data: bool = False, swap: Callable[[str], str] | None = None) -> Any:
        if isinstance(value, str):
            return (swap or self._text)(value)
        if isinstance(value, list):
            return [self._json(each, is_data, swap) for each in value]
        if is_data and type(value) is int:
            swapped = self._text(str(value))
            return int(swapped) if re.fullmatch(r"-?\d+", swapped) else swapped
        if not isinstance(value, dict):
            return value
        if is_data:
            for key, each in value.items():
                if isinstance(each, str | int) and re.search("phone|mobile|tel|fax", key, re.IGNORECASE):
                    self._text(f"{key}: {each}")
            return {self._text(key): self._json(each, True) for key, each in value.items()}
        return {key: self._field(key, each, value.get("type"), swap) for key, each in value.items()}

    def _field(self, key: str, value: Any, kind: Any, swap: Callable[[str], str] | None) -> Any:
        is_plain = not isinstance(value, dict)
        if is_plain and (key in _STRUCTURE or key.startswith("encrypted_") or (key == "data" and kind in _OPAQUE_DATA)):
            return value
        if key == "logprobs":  # they spell the answer out again, a few letters at a time
            return value and type(value)()
        if key in _ACCOUNT_FIELDS and isinstance(value, str):
            return self.stand_ins.scrambled(value)
        return self._json(value, key == "input", swap)
