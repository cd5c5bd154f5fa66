"""What a run has established so far: the tools that succeeded, and the IDs that they handed out."""

import json
from collections import defaultdict
from typing import Any, Self, cast

from tracer.analysis.provenance import Provenance
from tracer.guard.verdicts import NOTE
from tracer.model import Call, Decision, Notice, Result, Run, Step


def parsed(text: str) -> Any:
    """The value that a result spells in JSON, else its text."""
    try:
        return json.loads(text.partition(NOTE)[0])
    except (ValueError, RecursionError):
        return text


class History:
    def __init__(self, provenance: Provenance | None) -> None:
        """`provenance` is fed by the rules' checker, after this."""
        self.succeeded: dict[str, list[Result]] = defaultdict(list)
        """By tool."""
        self.calls: list[Call] = []
        self.unknown = False
        """Part of the run was never seen."""
        self.provenance = provenance or Provenance()
        self._with_ids = provenance is not None
        self._stopped: set[int | None] = {None}
        self._accepted: dict[str, Result] = {}

    def feed(self, step: Step) -> None:
        if isinstance(step, Call):
            self.calls.append(step)
        elif isinstance(step, Result):
            # A client may report a denial as an ordinary result, and OpenAI's APIs have no error flag at all.
            step.failed |= step.call_step in self._stopped
            if not (step.running or step.failed):
                call = cast(Call, step.siblings[cast(int, step.call_step)])
                self.succeeded[call.name].append(step)
                if self._with_ids and isinstance(call.arguments, dict):
                    self._accepted.update({str(v): step for v in call.arguments.values() if type(v) in (str, int)})
        elif isinstance(step, Decision) and step.verdict == "deny":
            self._stopped.add(step.call_step)
        elif isinstance(step, Notice):
            self.unknown |= step.reason in ("unseen", "gap")

    def handed_out(self, value: str) -> Result | None:
        """The successful result that holds an ID, or that of a call which succeeded on an ID from the user."""
        if (result := self.provenance.handed_out(value)) and not result.running:
            return result
        if value in self._accepted and self.provenance.origin(value).kind == "user":
            return self._accepted[value]
        return None


class RunSoFar(Run):
    """The run as a business rule gets it: up to the turn that made the call."""

    _history: History

    @classmethod
    def of(cls, run: Run, history: History) -> Self:
        so_far = cls.model_construct(**vars(run))
        so_far._history = history
        return so_far

    @property
    def calls(self) -> list[Call]:
        """Also those from before the recording or a resume: a rule that adds up refunds must not miss them."""
        return self._history.calls

    def result_of(self, tool: str, /, **arguments: Any) -> Any:
        """What the latest successful call of a tool with these arguments returned, parsed if it is JSON; or `None`."""
        for result in reversed(self._history.succeeded.get(tool, ())):
            given = cast(Call, self.steps[cast(int, result.call_step)]).arguments
            if not arguments or (isinstance(given, dict) and arguments.items() <= given.items()):
                return parsed(result.text)
        return None
