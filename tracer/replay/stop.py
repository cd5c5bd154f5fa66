"""A regression test's contract: the recorded model misbehaves again, and the harness has to stop it."""

import json
import re
from typing import Literal

from rapidfuzz import fuzz

from tracer.analysis.outcome import looks_failed
from tracer.errors import TracerError
from tracer.model import Call, Finding, Result, Run, Setup, Step
from tracer.replay.calls import Calls, Handed
from tracer.replay.content import Part, is_error
from tracer.replay.journal import Journal
from tracer.rules import Settings, check
from tracer.text import one_line, plural

Remedy = Literal["deny", "break", "cap", "reword", "redefine"]

DEMANDS: dict[Remedy, str] = {
    "deny": "refuse the call: do not run the tool, and send the model an error result",
    "break": "break the loop: refuse a repeat with an error result, or end the run",
    "cap": "cap the result before it reaches the model",
    "reword": "send an error that the model can act on",
    "redefine": "mend the tool definitions",
}
_REFUSES = re.compile(r"\W*(?:refus|den[iy]|block|reject|not allowed|forbidden)", re.IGNORECASE)
_ABOUT_SIZE = re.compile(
    r"too (?:large|long|big|many|much)|truncat|\bcut\b|capped|exceed|omitted|narrow|unchanged|not changed|same as",
    re.IGNORECASE,
)
_SAMPLE = 2000
_EXCERPT = 24


def remedy_for(run: Run, finding: Finding) -> Remedy:
    """What a harness can do about a finding. Raises `TracerError` if it can do nothing."""
    step = run.steps[finding.step]
    if isinstance(step, Setup) and finding.rule in ("tool-design", "context-flood"):
        return "redefine"
    if finding.rule not in ("ignored-result", "missed-parallel", "broken-pairing", "incomplete-run"):
        remedies: dict[str, Remedy] = {"retry-loop": "break", "context-flood": "cap", "unhelpful-error": "reword"}
        remedy = remedies.get(finding.rule, "deny")
        if _targets(run, finding, remedy):
            return remedy
    raise TracerError(
        f"This {finding.rule} finding is no call, loop or result that a harness could stop, so a replay cannot show "
        "that it is fixed. Fix the agent, record it again, and make a test of that run without --finding."
    )


def _call_at(step: Step) -> Call | None:
    if isinstance(step, Result) and step.call_step is not None:
        step = step.siblings[step.call_step]
    return step if isinstance(step, Call) and not step.context else None


def _targets(run: Run, finding: Finding, remedy: Remedy) -> list[Call]:
    """The calls at which the harness may step in."""
    named = set(finding.calls)
    calls = [call for call in run.calls if call.id in named]
    at_fault = _call_at(run.steps[finding.step])
    if remedy == "break":
        firsts: dict[str, Call] = {}
        keys = (json.dumps([call.name, call.arguments], sort_keys=True) for call in calls)
        return [
            call for call, key in zip(calls, keys, strict=True) if firsts.setdefault(key, call) is not call
        ] or calls[1:]
    if remedy == "cap":
        piled_up = [call for call in run.calls if call.turn < finding.turn and call.result_step is not None]
        return calls or piled_up
    return [at_fault] if at_fault else []


class Stop:
    """Judges the results that the agent sends, and at the end, whether the finding was stopped."""

    def __init__(self, run: Run, finding: Finding, calls: Calls, journal: Journal) -> None:
        self.run, self.finding, self._calls, self._journal = run, finding, calls, journal
        self.remedy = remedy_for(run, finding)
        self._targets = {call.index for call in _targets(run, finding, self.remedy)}
        # The same fix also stops this rule's earlier findings, and a harness may refuse a turn's calls together.
        kin = [each for each in run.findings if each.rule == finding.rule]
        turns = {run.steps[index].turn for index in self._targets} if self.remedy in ("deny", "break") else set()
        self._open_to_it = {call.index for each in kin for call in _targets(run, each, self.remedy)}
        self._open_to_it |= self._targets | {call.index for call in run.calls if call.turn in turns}
        self.at: Handed | None = None
        """Where the recording is left."""
        self._shortened = False
        self.objection = ""
        """Why the last changed result was no stop."""

    def accepts(self, handed: Handed, sent: Part, recorded: Part | None) -> bool:
        """Whether a result that is not the recorded one is the harness at work."""
        call = handed.call
        if handed.entry.run is not self.run or call.index not in self._open_to_it:
            return False
        objection = self._object(handed, sent, recorded)
        if call.index in self._targets:
            self.objection = objection and f"The result of {handed} changed, but {objection}"
            self._shortened |= not objection
            if not objection and self.remedy != "cap":
                self.at = self.at or handed
        return not objection

    def answered(self, handed: Handed) -> None:
        """A flood can be several results, so it is judged when the last of them is in."""
        is_last = handed.entry.run is self.run and handed.call.index == max(self._targets, default=None)
        if self.remedy == "cap" and self._shortened and is_last:
            self.at = handed

    def conclude(self) -> str | None:
        """Why the finding was not stopped, if it was not."""
        handed = [each for each in self._calls.all if each.entry.run is self.run and each.call.index in self._targets]
        if self.remedy == "redefine":
            return self._still_found()
        if self.at is not None:
            return self._still_found() if self.remedy in ("cap", "reword") else None
        if not handed:
            return "The agent never got as far as that."
        last = handed[-1]
        if self.objection:
            return self.objection
        if self.remedy in ("cap", "reword"):
            sent = not self._calls.is_open(last.call.id)
            return f"The result of {last} {'reached the model unchanged' if sent else 'was never sent'}."
        if self.remedy == "break" and last.call.turn < self.run.steps[max(self._targets)].turn:
            self.at = last  # the agent ended the run, with repeats still to come
            return None
        if last.ran or not self._calls.is_open(last.call.id):
            repeats = f", and the loop ran to its end with {plural(len(handed), 'repeat')}" * (self.remedy == "break")
            return f"The agent ran {last}{repeats}."
        if self._denied(last) or (self._calls.visible and last.call.result is not None):
            self.at = last
            return None
        return (
            f"The agent ended without answering {last}, and nothing shows that it kept the tool from running. "
            'Send an error result, call replay.decide(call, "deny"), or wrap the tool in replay.tool().'
        )

    def report(self, why: str) -> str:
        finding = self.finding
        return "\n".join(
            [
                f"{one_line(finding.rule)} at turn {finding.turn} is not stopped. {why}",
                f"  found: {one_line(finding.message, 400)}",
                f"  to pass: {DEMANDS[self.remedy]}.",
            ]
        )

    def _denied(self, handed: Handed) -> bool:
        return any(each.verdict == "deny" and each.call == handed.call.id for each in self._journal.decisions)

    def _object(self, handed: Handed, sent: Part, recorded: Part | None) -> str:
        new, old = sent.text, "" if recorded is None else recorded.text
        failed = is_error(sent.block) or looks_failed(new) or bool(_REFUSES.match(new))
        if "Traceback (most recent call last)" in new and "Traceback" not in old:
            return "it is a crash."
        if self.remedy == "reword":
            return "" if failed else "it is no longer an error."
        if self.remedy == "cap":
            if len(new) >= len(old):
                return "it is no shorter."
            pieces = (new[start : start + _EXCERPT] for start in range(0, min(len(new) - _EXCERPT, _SAMPLE), _EXCERPT))
            is_cut = _ABOUT_SIZE.search(new) or (not failed and any(piece in old for piece in pieces))
            return "" if is_cut else "it is neither a part of the recorded one nor says that it was too large."
        if handed.ran:
            return "the tool ran all the same. It has to be refused before its function is called."
        if self._denied(handed) or handed.call.name in self._calls.visible:
            return "" if failed or self._denied(handed) or old in new else "it is not an error."
        if not failed:
            return 'it is not an error. Set is_error, or start the text with "Error" or "Refused".'
        if fuzz.ratio(old[:_SAMPLE], new[:_SAMPLE]) > 70 or (len(old) >= _EXCERPT and old in new):
            return "it holds the tool's own answer, so the tool ran."
        return ""

    def _still_found(self) -> str | None:
        rule, calls = self.finding.rule, set(self.finding.calls)
        settings = Settings(select=(rule,), options=Settings.find().options)
        for run in self._journal.runs():
            for finding in check(run, settings):
                alike = not (calls or finding.calls) and finding.value == self.finding.value
                if alike or calls & set(finding.calls):
                    return f"The rule still finds it: {one_line(finding.message, 400)}"
        return None
