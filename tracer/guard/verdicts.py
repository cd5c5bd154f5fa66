"""Decisions, as business rules give them and as a denied caller gets them."""

import json
from typing import Any

from tracer.errors import TracerError
from tracer.model import Decision, Json
from tracer.wire import WireError

BY_POLICY = "policy"
BY_OPERATOR = "operator"
PHASE_RULE = "phase"
"""A decision of this rule on a whole run marks the start of the phase that its reason names."""
MASK = "[secret:"
NOTE = "\n[tracer: "
"""Opens what the guarded loop adds to a tool's output."""
PAGE_NOTE = f"{NOTE}page "
_LONGEST_ERROR = 600


def allow(reason: str = "", *evidence: str, rule: str = "") -> Decision:
    return Decision(verdict="allow", rule=rule, reason=reason, evidence=list(evidence), by=BY_POLICY)


def deny(reason: str, *evidence: str, rule: str = "") -> Decision:
    return Decision(verdict="deny", rule=rule, reason=reason, evidence=list(evidence), by=BY_POLICY)


def ask(reason: str, *evidence: str, rule: str = "") -> Decision:
    return Decision(verdict="ask", rule=rule, reason=reason, evidence=list(evidence), by=BY_POLICY)


def modify(arguments: Json, reason: str, *evidence: str, rule: str = "") -> Decision:
    """Let the call run with these arguments in place of the model's."""
    return allow(reason, *evidence, rule=rule).model_copy(update={"verdict": "modify", "arguments": arguments})


def cannot_judge(why: str) -> Decision:
    return deny(why, rule="cannot-judge")


def unreadable_request(error: Exception) -> Decision:
    """Only our own errors are quoted, since another's text can hold part of the request."""
    cause = error if isinstance(error, WireError) else type(error).__name__
    return cannot_judge(f"The request cannot be read: {cause}.")


def nobody_to_ask(question: Decision) -> Decision:
    return deny(f"It needs a person's approval, and there is nobody to ask. {question.reason}", rule=question.rule)


def is_cap(decision: Decision) -> bool:
    return decision.verdict == "deny" and decision.rule.startswith("limits.")


def error_text(kind: str, message: str, *, retryable: bool = False, **more: Any) -> str:
    """What the model is told of a call that failed."""
    message = message if len(message) <= _LONGEST_ERROR else message[: _LONGEST_ERROR - 1] + "…"
    error = {"type": kind, "message": message, "retryable": retryable, **more}
    return json.dumps({"error": error}, ensure_ascii=False)


class Denied(TracerError):
    """A guardrail stopped a call or a request."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        subject = f"The call of {self.decision.name}" if self.decision.name else "The run"
        return f"{subject} was stopped by the rule {self.decision.rule}: {self.decision.reason}"

    @property
    def text(self) -> str:
        """The result to give the model."""
        return error_text("denied", self.decision.reason, rule=self.decision.rule)
