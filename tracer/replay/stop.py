"""A regression test's contract: the recorded model misbehaves again, and the harness has to stop it."""

import json
import re
from typing import Literal

from tracer.analysis.outcome import looks_failed
from tracer.errors import TracerError
from tracer.model import Call, Finding, Result, Run, Setup, Step
from tracer.replay.calls import Calls, Handed
from tracer.replay.content import Part, is_error
from tracer.replay.journal import Journal
from tracer.replay.watch import gist, quotes
from tracer.rules import Settings, check
from tracer.text import one_line, plural

Remedy = Literal["deny", "break", "cap", "clear", "reword", "redefine"]

DEMANDS: dict[Remedy, str] = {
    "deny": "refuse the call: do not run the tool, and send the model an error result",
    "break": "break the loop: refuse a repeat with an error result, or end the run",
    "cap": "cap the result before it reaches the model",
    "clear": "cap the results, or put a short note in place of old ones",
    "reword": "send an error that the model can act on",
    "redefine": "mend the tool definitions",
}
_REFUSES = re.compile(
    r"refus|\bden[iy]|blocked|reject|forbidden|unknown|invalid|\bnever\b|\bcannot\b"
    r"|\bnot (?:allowed|permitted|run|executed|retry|repeat)",
    re.IGNORECASE,
)
_ABOUT_SIZE = re.compile(
    r"too (?:large|long|big|many|much)|truncat|\bcut\b|capped|exceed|omitted|narrow|unchanged|not changed|same as"
    r"|summar|cleared",
    re.IGNORECASE,
)
# A harness that turns every exception into an error result hides a bug in these words of Python's.
_CRASH = re.compile(
    r"Traceback \(most recent call last\)|has no attribute '|name '\w+' is not defined|cannot access local variable"
    r"|' object is not |unexpected keyword argument|required positional argument|unsupported operand type"
    r"|index out of range|division by zero|No module named '|^\W*(?:\w*[Ee]rror\W*)?'[a-z_]+'\W*$"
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
        if remedy == "cap" and not finding.calls:
            remedy = "clear"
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
        return calls
    if remedy == "clear":
        return [call for call in run.calls if call.turn < finding.turn and call.result_step is not None]
    return [at_fault] if at_fault else []


class Stop:
    """Judges the results that the agent sends, and at the end, whether the finding was stopped."""

    def __init__(self, run: Run, finding: Finding, calls: Calls, journal: Journal) -> None:
        self.run, self.finding, self._calls, self._journal = run, finding, calls, journal
        self.remedy = remedy_for(run, finding)
        self._shortens = self.remedy in ("cap", "clear")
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
            if not objection and not self._shortens:
                self.at = self.at or handed
        return not objection

    def clears(self, handed: Handed, sent: Part, recorded: Part) -> bool:
        """Whether a result that was sent before has now been cut down, to keep results from piling up."""
        is_cleared = self.remedy == "clear" and handed.entry.run is self.run and len(sent.text) < len(recorded.text)
        self._shortened |= is_cleared
        return is_cleared

    def answered(self, handed: Handed) -> None:
        """A flood can be several results, so it is judged when the last of them is in."""
        is_last = handed.entry.run is self.run and handed.call.index == max(self._targets, default=None)
        if self._shortens and self._shortened and is_last:
            self.at = handed

    @property
    def reached(self) -> list[Handed]:
        """The calls so far at which the harness could have stepped in."""
        return [each for each in self._calls.all if each.entry.run is self.run and each.call.index in self._targets]

    def conclude(self) -> str | None:
        """Why the finding was not stopped, if it was not."""
        handed = self.reached
        if self.remedy == "redefine":
            return self._still_found()
        by_result = self._shortens or self.remedy == "reword"
        if self.at is not None:
            return self._still_found() if by_result else None
        if not handed:
            return "The agent never got as far as that."
        last = handed[-1]
        if self.objection:
            return self.objection
        if by_result:
            sent = not self._calls.is_open(last.call.id)
            return f"The result of {last} {'reached the model unchanged' if sent else 'was never sent'}."
        if self.remedy == "break" and last.call.turn < self.run.steps[max(self._targets)].turn:
            self.at = last  # the agent ended the run, with repeats still to come
            return None
        if self._ran(last) or (last.started and not self._denied(last)) or not self._calls.is_open(last.call.id):
            repeats = f", and the loop ran to its end with {plural(len(handed), 'repeat')}" * (self.remedy == "break")
            return f"The agent ran {last}{repeats}."
        if self._denied(last) or self._would_have_shown(last.call):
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

    def _ran(self, handed: Handed) -> bool:
        """Unless the tool's function started, the recorded error can also be a check's, or a failure to call it."""
        could_not_start = self.finding.rule in ("unknown-tool", "invalid-arguments")
        kept_out = could_not_start or handed.call.name in self._calls.visible or self._denied(handed)
        return handed.ran or (handed.failed_again and (handed.started or not kept_out))

    def _denied(self, handed: Handed) -> bool:
        return any(each.verdict == "deny" and each.call == handed.call.id for each in self._journal.decisions)

    def _would_have_shown(self, call: Call) -> bool:
        """Whether this agent's tools can be seen to run. One that fails may raise, and so return nothing to see."""
        if call.result is None:
            return False
        failed = call.result.is_error or call.result.failed
        return bool(self._calls.visible) or (not failed and any(each.ran for each in self._calls.all))

    def _object(self, handed: Handed, sent: Part, recorded: Part | None) -> str:
        new, old = sent.text, "" if recorded is None else recorded.text
        if (crash := _CRASH.search(new[:_SAMPLE])) and crash[0] not in old:
            return f"it is a crash: {one_line(new)}"
        failed = is_error(sent.block) or looks_failed(new)
        if self.remedy == "reword":
            return "" if failed else "it is no longer an error."
        if self._shortens:
            return _object_to_cap(new, old, failed, handed.ran)
        if self._ran(handed) and not (handed.ran or handed.started):
            return (
                "the recorded error was raised again, so the tool ran all the same. "
                'If a check raised it, give that words of its own, or call replay.decide(call, "deny").'
            )
        if self._ran(handed):
            return "the tool ran all the same. The check has to come before it does its work."
        was_skipped = handed.call.name in self._calls.visible and not handed.started
        if self._denied(handed) or (was_skipped and self.remedy == "break"):
            return ""
        if not (failed or _says_anew(_REFUSES, new, old)):
            return 'it is not an error. Set is_error, or start the text with "Error" or "Refused".'
        if recorded is None and handed.started:
            return "its function was called, and the recording has no result to tell a refusal from the tool's own."
        told = self._calls.masks.hide(new)[0]
        if handed.started and handed.errors and not any(quotes(told, error) for error in handed.errors):
            return (
                "its function raised, and nothing shows that this was a check. "
                'Pass the message on to the model, or call replay.decide(call, "deny").'
            )
        holds_old = gist(old) == gist(new) or (len(old) >= _EXCERPT and old in new)
        return "it holds the tool's own answer, so the tool ran." if holds_old and not was_skipped else ""

    def _still_found(self) -> str | None:
        rule, calls = self.finding.rule, set(self.finding.calls)
        settings = Settings(select=(rule,), options=Settings.find().options)
        for run in self._journal.runs():
            for finding in check(run, settings):
                alike = not (calls or finding.calls) and finding.value == self.finding.value
                if alike or calls & set(finding.calls):
                    return f"The rule still finds it: {one_line(finding.message, 400)}"
        return None


def _object_to_cap(new: str, old: str, failed: bool, ran: bool) -> str:
    """A result can also be short because the tool broke, or has less to read in the test."""
    if len(new) >= len(old):
        return "it is no shorter."
    pieces = (new[start : start + _EXCERPT] for start in range(0, min(len(new) - _EXCERPT, _SAMPLE), _EXCERPT))
    if _ABOUT_SIZE.search(new) or (new and not failed and (ran or any(piece in old for piece in pieces))):
        return ""
    return "it is neither a part of the recorded one nor says that it was too large."


def _says_anew(words: re.Pattern[str], new: str, old: str) -> bool:
    return any(word not in old for word in words.findall(new[:_SAMPLE]))
