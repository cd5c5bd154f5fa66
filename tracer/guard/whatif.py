"""What a policy would have done to a saved run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from tracer.api import run as api
from tracer.guard.judge import Judge
from tracer.guard.policy import Policy, PolicySource
from tracer.guard.relatives import Relatives
from tracer.guard.verdicts import BY_POLICY, allow, is_cap
from tracer.model import Call, Decision, Evidence, Finding, Result, Run, Severity, Step, Steps, Turn, Verdict
from tracer.text import one_line

_WOULD: dict[Verdict, tuple[Severity, str, str]] = {
    "deny": ("error", "would deny", "Mend the agent so that it does not try this, or loosen the policy."),
    "ask": ("warning", "would ask a person about", "Have someone at hand to answer, or loosen the policy."),
    "modify": ("note", "would change the arguments of", "Check that the policy is meant to change this call."),
    "allow": ("note", "would allow", "Check that the policy is meant to let this through."),
}


@dataclass(frozen=True)
class Ruling:
    step: Step
    """The call; or for a decision on the whole run, where it falls."""
    decision: Decision
    recorded: Decision | None = None
    """What the guardrails of the time decided, before any person had a say."""

    @property
    def changed(self) -> bool:
        return self.recorded is not None and self.recorded.verdict != self.decision.verdict


def what_if(run: Run, policy: PolicySource) -> list[Ruling]:
    """A ruling on each call. It follows the recording past a denial, and ends where a cap would have ended the run."""
    rulings = []
    for ruling in _rulings(run, Policy.load(policy)):
        rulings.append(ruling)
        if is_cap(ruling.decision):
            break
    return rulings


def policy_findings(run: Run, policy: Policy) -> list[Finding]:
    """The calls that a policy would have stopped, and the recorded decisions that it would change."""
    return [_finding(each) for each in what_if(run, policy) if each.changed or each.decision.verdict != "allow"]


def _rulings(run: Run, policy: Policy) -> Iterator[Ruling]:
    so_far = run.model_copy(update={"steps": Steps(), "findings": [], "turn_count": 0, "call_count": 0})
    judge = Judge(policy, so_far)
    recorded = {each.call_step: each for each in reversed(run.decisions) if each.rule != "breakpoint"}
    shares = any(cap is not None for cap in (policy.limits.tokens, policy.limits.cost_usd, policy.limits.seconds))
    relatives = Relatives(policy, run, run.relatives() if shares and isinstance(run, api.Run) else ())
    judge.meter.join(relatives.meter)

    def on_call(call: Call) -> Ruling:
        # In a loop that checks its calls one by one, an earlier call's sub-agent has run by then.
        then = recorded.get(call.index)
        relatives.catch_up((then and then.at) or call.at)
        return Ruling(call, judge.on_call(call, call.arguments), then)

    waiting: dict[int, Call] = {}
    for step in run.steps:
        # As late as the run allows, because a phase can begin between a turn and its calls.
        if isinstance(step, Decision):
            due = [waiting.pop(step.call_step)] if step.call_step in waiting else []
        elif not isinstance(step, Call):
            due, waiting = list(waiting.values()), {}
        else:
            due = []
        yield from map(on_call, due)
        relatives.catch_up(step.at)
        if isinstance(step, Decision) and step.call is None and is_cap(step) and step.by == BY_POLICY:
            yield Ruling(step, judge.on_request(step.at) or allow("No cap is reached.", rule=step.rule), step)
        elif isinstance(step, Turn) and (refusal := judge.on_request(step.at)):
            yield Ruling(step, refusal)
        judge.feed(past := _as_first_seen(step, so_far))
        so_far.usage = judge.meter.usage or so_far.usage
        if isinstance(past, Call) and not past.context:
            waiting[past.index] = past
        elif isinstance(past, Turn) and not past.call_count and (objection := judge.on_words()):
            yield Ruling(step, objection)
    yield from map(on_call, waiting.values())


def _as_first_seen(step: Step, so_far: Run) -> Step:
    """Add a copy of a step to the run so far, which must not give a business rule a look at what came later."""
    steps, past = cast(Steps, so_far.steps), step.model_copy()
    if isinstance(past, Turn):
        so_far.turn_count, so_far.call_count = so_far.turn_count + 1, so_far.call_count + past.call_count
    elif isinstance(past, Call):
        vars(past).update(result_step=None, duration_ms=None, traceback=None, failed=False)
    elif isinstance(past, Result) and past.call_step is not None:
        cast(Call, steps[past.call_step]).result_step = past.index
    elif isinstance(past, Decision) and past.verdict == "modify" and past.call_step is not None and past.arguments:
        cast(Call, steps[past.call_step]).arguments = past.arguments
    steps.append(past)
    return past


def _finding(ruling: Ruling) -> Finding:
    step, decision, recorded = ruling.step, ruling.decision, ruling.recorded
    severity, would, fix = _WOULD[decision.verdict]
    subject = step.name if isinstance(step, Call) else f"turn {step.turn + isinstance(step, Decision)}"
    message = f"The policy {would} {subject} ({decision.rule}): {decision.reason}"
    evidence = [Evidence(text=text) for text in decision.evidence]
    if recorded is not None:
        was = f"{recorded.verdict} by {recorded.by} ({one_line(recorded.summary()) or 'no reason given'})"
        evidence.append(Evidence(text=f"Recorded: {was}", step=recorded.index))
        if ruling.changed:
            message += f" That changes the recorded {recorded.verdict}."
    return Finding(
        rule="policy",
        severity=severity,
        step=step.index,
        turn=step.turn,
        message=message,
        fix=fix,
        calls=[step.id] if isinstance(step, Call) else [],
        value=decision.rule,
        evidence=evidence,
    )
