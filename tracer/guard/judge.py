"""The policy engine. It sees one run, a step at a time, and touches neither a database nor a network."""

import copy
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tracer.analysis.provenance import Provenance
from tracer.analysis.schemas import schema_problems
from tracer.guard.findings import Findings
from tracer.guard.history import History, RunSoFar
from tracer.guard.limits import Meter
from tracer.guard.policy import PAGER, STRICTNESS, Policy, did_you_mean, plain_name
from tracer.guard.verdicts import BY_POLICY, MASK, PHASE_RULE, allow, cannot_judge, deny, modify
from tracer.model import Call, Decision, Json, Run, Setup, Step, Tool, Turn
from tracer.record.secrets import Masker

_MOST_PROBLEMS = 3
_OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")
_STANCES = {"allow": ".", "ask": ", which needs approval.", "deny": ", which is denied."}


class Judge:
    """Feed it all of a turn's calls before asking about one. Asking changes nothing, and never raises."""

    def __init__(self, policy: Policy, run: Run, masker: Masker | None = None) -> None:
        """`run` must hold what has been fed and no more. `masker` is what masked it, if the real calls are at hand."""
        self.policy, self.meter = policy, Meter(policy)
        self.phase: str | None = None
        self._run, self._masker = run, masker
        self._findings = Findings(policy.settings)
        with_ids = any(tool.ids for tool in policy.tools.values())
        self._history = History(self._findings.checker.shared(Provenance) if with_ids else None)
        self._setup: Setup | None = None
        self._broken: Decision | None = None
        self._cut_off: set[int] = set()

    def feed(self, step: Step) -> None:
        try:
            for part in (self.meter, self._history, self._findings):
                part.feed(step)
        except Exception as error:
            self._broken = cannot_judge(f"The policy lost track of the run at step {step.index}: {_named(error)}")
        if isinstance(step, Setup):
            self._setup = step
        elif isinstance(step, Turn) and step.stop_reason in _OUT_OF_ROOM and step.call_count:
            self._cut_off.add(step.index + step.call_count)
        elif isinstance(step, Decision) and step.rule == PHASE_RULE and step.call is None:
            self.phase = step.reason

    def on_request(self, now: float | None) -> Decision | None:
        """A denial, if the model may not be asked again."""
        return self._broken or self.meter.before_request(now)

    def on_words(self) -> Decision | None:
        """A decision on an answer that makes no call, if there is anything against it."""
        return self._broken or max(self._rules(None), key=_strictness, default=None)

    def on_call(self, call: Call, arguments: Any) -> Decision:
        """`arguments` are those that the tool would get: unmasked, and edited if they were."""
        try:
            decision = self._broken or self.meter.on_call(call) or self._weigh(call, copy.deepcopy(arguments))
        except Exception as error:
            decision = cannot_judge(f"A guard raised {_named(error)}")
        return decision.model_copy(update={"call": call.id, "name": call.name, "by": BY_POLICY})

    def plan(self, call: Call, arguments: Any) -> str:
        """What the policy's `plan` function says that a call will do. It may raise."""
        function = self.policy.tool(call.name).plan
        return "" if function is None else str(self._apply(function, call, arguments))

    def _weigh(self, call: Call, arguments: Any) -> Decision:
        """The strictest decision wins. A business rule runs only on a call that has passed all else."""
        decisions: list[Decision] = []
        for decision in self._checks(call, arguments):
            if decision.verdict == "deny":
                return decision
            decisions.append(decision)
        if own := self._business_rule(call, arguments):
            decisions.insert(0, own)
        if own and own.verdict == "modify":
            decisions[1:] = self._checks(call, own.arguments)
        strictest = max(decisions, key=_strictness)
        if strictest.verdict != "deny":
            others = [each for each in decisions if each is not strictest]
            more = [line for each in others for line in (each.reason, *each.evidence) if line]
            strictest.evidence = [*strictest.evidence, *more]
            strictest.arguments = own.arguments if own and own.verdict == "modify" else None
        return strictest

    def _checks(self, call: Call, arguments: Any) -> Iterator[Decision]:
        """Lazy, so that nothing is checked after a denial."""
        if objection := self._offer(call, arguments) or self._phase(call):
            yield objection
            return
        tool = self.policy.tool(call.name)
        stance, why = self.policy.stance(call.name)
        yield Decision(verdict=stance, rule="tier", reason=why + _STANCES[stance])
        for name in tool.ids:
            yield from self._each("ids", name, arguments, self._id)
        for earlier in tool.after:
            yield self._after(call, earlier)
        for name, folder in tool.paths.items():
            yield from self._each("paths", name, arguments, partial(self._path, folder))
        yield from self._rules(call)

    def _offer(self, call: Call, arguments: Any) -> Decision | None:
        tools = None if self._setup is None else self._setup.tools
        tool = None if self._setup is None else self._setup.tool(plain_name(call.name))
        known = tools is not None and (tools or not self._history.unknown)
        if tool is None and known and not any(_may_offer(each, call.name) for each in tools or ()):
            hint = did_you_mean(call.name, [each.name for each in tools or ()])
            return deny(f"There is no tool {call.name}.{hint}", rule="unknown-tool")
        if call.index in self._cut_off:  # what arrived of its arguments can be valid, and still not be all
            return deny("The answer was cut off at this call.", rule="invalid-arguments")
        if not _is_json_object(arguments):
            return deny("The arguments are not a JSON object.", rule="invalid-arguments")
        if tool is None or tool.input_schema is None:
            return None
        if not schema_problems(tool.input_schema, arguments):
            return None
        # A problem quotes part of a value, and part of a secret could no longer be masked.
        masked = arguments if self._masker is None else self._masker.json(arguments, is_data=True)
        problems = schema_problems(tool.input_schema, masked) or ["A value with a secret in it breaks the schema."]
        return deny("; ".join(problems[:_MOST_PROBLEMS]), *problems[_MOST_PROBLEMS:], rule="invalid-arguments")

    def _phase(self, call: Call) -> Decision | None:
        if self.phase is None or not self.policy.phases or call.name == PAGER:
            return None
        if call.name in (allowed := self.policy.phases.get(self.phase, [])):
            return None
        return deny(f"The phase {self.phase} allows only: {', '.join(allowed) or 'no tools'}.", rule="phases")

    def _after(self, call: Call, earlier: str) -> Decision:
        if results := self._history.succeeded.get(earlier):
            return allow(f"{earlier} succeeded in turn {results[-1].turn}.", rule="after")
        return self._unproven(f"{call.name} may run only after {earlier} has succeeded.", rule="after")

    def _each(self, rule: str, name: str, arguments: Json, check: Callable[[str, str], Decision]) -> Iterator[Decision]:
        """An argument is one value, or a list of them. A dotted name reaches into objects."""
        for value in _values(arguments, name) or [None]:  # many tools take an empty list to mean everything
            if value is None:
                yield deny(f"The argument {name} is missing.", rule=rule)
            elif type(value) not in (str, int):
                yield deny(f"The argument {name} is neither text nor a whole number.", rule=rule)
            else:
                yield check(name, str(value))

    def _id(self, name: str, value: str) -> Decision:
        # The run is masked, so the value must be too. A mask that the model wrote itself stands for nothing.
        forged = self._masker is not None and MASK in value
        value = value if self._masker is None else self._masker.text(value)
        if not forged and (source := self._history.handed_out(value)):
            return allow(f"{name} {value} was handed out by {source.name} in turn {source.turn}.", rule="ids")
        origin = self._history.provenance.origin(value)
        advice = "".join(f" Did you mean {near.value}?" for near in origin.nearest[:1]) or " Look it up first."
        decision = self._unproven(f"No successful call has handed out the {name} {value}.{advice}", rule="ids")
        decision.evidence = [origin.describe()]
        return decision

    def _path(self, folder: Path, name: str, value: str) -> Decision:
        if MASK in value or "://" in value or "\0" in value:
            return deny(f"The {name} {value} is not a plain path.", rule="paths")
        # A tool may expand the path, or tidy its `..` away before the links in it are followed.
        for reading in {value, os.path.normpath(value), os.path.expanduser(os.path.expandvars(value))}:
            if not Path(real := os.path.realpath(reading)).is_relative_to(folder):
                return deny(
                    f"The {name} {value} is outside the allowed folder.", f"{real} is not in {folder}", rule="paths"
                )
        return allow(f"{name} is inside {folder}.", rule="paths")

    def _unproven(self, reason: str, *, rule: str) -> Decision:
        unseen = " Part of this run's history is unknown, and cannot count." if self._history.unknown else ""
        return deny(reason + unseen, rule=rule)

    def _rules(self, call: Call | None) -> Iterator[Decision]:
        for finding in self._findings.against(call):
            verdict = self.policy.rules.get(finding.rule, "deny")  # a rule's crash is the only other finding
            evidence = [each.text for each in finding.evidence]
            yield Decision(verdict=verdict, rule=finding.rule, reason=finding.message, evidence=evidence, by=BY_POLICY)

    def _business_rule(self, call: Call, arguments: Json) -> Decision | None:
        if (check := self.policy.tool(call.name).check) is None:
            return None
        name = getattr(check, "__name__", "check").replace("_", "-")
        try:
            returned = self._apply(check, call, arguments)
        except (Exception, SystemExit) as error:
            return deny(f"The check raised {_named(error)}", rule=name)
        if (answer := _as_decision(returned)) is None:
            return deny(f"The check returned {returned!r}. It must return tracer.allow() or the like.", rule=name)
        if answer.verdict == "modify":
            return modify(answer.arguments, answer.reason, *answer.evidence, rule=answer.rule or name)
        return answer.model_copy(update={"rule": answer.rule or name})

    def _apply(self, function: Callable[..., Any], call: Call, arguments: Any) -> Any:
        real = call.model_copy(update={"arguments": copy.deepcopy(arguments)})
        real.bind(call.siblings)
        return function(real, RunSoFar.of(self._run, self._history))


def _may_offer(tool: Tool, name: str) -> bool:
    """A provider's tool goes by its type (`browser_toolset_1` has `browser.click`); a client's search can load any."""
    by_type = tool.input_schema is None and f"{tool.type}_".startswith(f"{name.partition('.')[0]}_")
    return by_type or getattr(tool, "execution", None) == "client"


def _is_json_object(arguments: Any) -> bool:
    """Python reads NaN as a number, and no comparison in a schema or a business rule would stop it."""
    try:
        json.dumps(arguments, allow_nan=False, default=str)
    except ValueError:
        return False
    return isinstance(arguments, dict)


def _as_decision(returned: Any) -> Decision | None:
    match returned:
        case Decision():
            return returned
        case None:
            return allow()
        case "allow" | "ask" | "deny":
            return Decision(verdict=returned)
        case ("allow" | "ask" | "deny" as verdict, str(reason)):
            return Decision(verdict=verdict, reason=reason)
        case {"verdict": "allow" | "ask" | "deny" | "modify"}:
            return Decision(**returned)
    return None


def _values(value: Any, name: str) -> list[Any]:
    if isinstance(value, list):
        return [found for each in value for found in _values(each, name)]
    if not name:
        return [value]
    if not isinstance(value, dict):
        return [None]
    key, _, rest = (name, "", "") if name in value else name.partition(".")
    return _values(value.get(key), rest)


def _strictness(decision: Decision) -> int:
    return STRICTNESS.index(decision.verdict)


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
