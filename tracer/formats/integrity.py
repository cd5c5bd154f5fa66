"""What the rest of the program takes for granted about a run, checked for one that no builder made."""

import re
from typing import Any

from tracer.model import Attempt, Call, Decision, Exchanged, Message, Notice, Result, Run, Setup, Step, Turn, text_of
from tracer.wire import APIS

LONGEST_HISTORY = 1_000_000
_ID = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_LARGEST = 2**43
_LIMITS = dict.fromkeys(("at", "started_at", "ended_at"), 2**33)


def check_api(step: Exchanged) -> None:
    if step.request.api not in APIS:
        raise _damaged(f"step {step.index}", f"the API {step.request.api!r} is unknown")


def check_run(run: Run) -> None:
    """Raises `ValueError`, naming the step and what is wrong with it."""
    _need(_ID.fullmatch(run.id) and run.parent != run.id, "the header", "the run's id or parent is not valid")
    _need(run.status != "running", "the header", "a run in a file cannot be running")
    _check_figures(run, "the header")
    turns, length = 0, 0
    last: Exchanged | None = None
    for step in run.steps:
        where = f"step {step.index}"
        _check_figures(step, where)
        _check_links(step, where)
        if isinstance(step, Message | Result | Exchanged):
            text_of(step.content)
        turns += isinstance(step, Turn)
        _need(step.turn == turns if isinstance(step, Turn) else step.turn <= turns + 1, where, "its turn is wrong")
        if isinstance(step, Exchanged):
            _need(step.request.base == (last and last.index), where, "its request must build on the one before")
            length, last = _history_length(step, length, len(run.messages), where), step
    _need((run.turn_count, run.call_count) == (turns, len(run.calls)), "the header", "its turns or calls are wrong")
    for finding in run.findings:
        _check_figures(finding, "a finding")
        places = [finding.step, *(each.step for each in finding.evidence if each.step is not None)]
        _need(all(0 <= place < max(1, len(run.steps)) for place in places), "a finding", "it names a missing step")


def _need(holds: object, where: str, fault: str) -> None:
    if not holds:
        raise _damaged(where, fault)


def _damaged(where: str, fault: str) -> ValueError:
    return ValueError(f"{where} of the trace is damaged: {fault}")


def _check_figures(subject: Any, where: str) -> None:
    fields = vars(subject)
    for name, value in fields.items():
        if type(value) in (int, float) and not 0 <= value < _LIMITS.get(name, _LARGEST) and name != "arguments":
            raise _damaged(where, f"`{name}` is out of range")
    if "usage" in fields:
        _check_figures(fields["usage"], where)


def _check_links(step: Step, where: str) -> None:
    steps, fields = step.siblings, vars(step)
    earlier, later = range(step.index), range(step.index + 1, len(steps))

    def link(name: str, places: list[Any], among: range, kind: type[Step]) -> None:
        for place in places:
            if place is not None and not (place in among and isinstance(steps[place], kind)):
                raise _damaged(where, f"`{name}` does not lead to a {kind.__name__.lower()}")

    link("setup_step", [fields.get("setup_step")], earlier, Setup)
    if isinstance(step, Turn):
        link("call_count", list(range(step.index + 1, step.index + 1 + min(step.call_count, len(steps)))), later, Call)
        link("attempt_steps", step.attempt_steps, earlier, Attempt)
    elif isinstance(step, Call):
        link("result_step", [step.result_step], later, Result)
        _need(step.parallel > 0, where, "`parallel` is out of range")
        _need(step.context or (earlier and isinstance(steps[step.index - 1], Turn | Call)), where, "no turn made it")
    elif isinstance(step, Result | Decision):
        link("call_step", [step.call_step], earlier, Call)
    elif isinstance(step, Notice):
        link("dropped", step.dropped, earlier, Step)


def _history_length(step: Exchanged, before: int, messages: int, where: str) -> int:
    length = 0
    for part in step.request.history:
        sound = 0 <= part < messages if isinstance(part, int) else 0 <= part[0] <= part[1] <= before
        _need(sound, where, "its history names a missing message")
        length += 1 if isinstance(part, int) else part[1] - part[0]
    _need(length <= LONGEST_HISTORY and 0 <= (step.request.sent or 0) <= length, where, "its history is too long")
    return length
