"""Assertions on a run, live or replayed. A failure says what the run did instead."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, cast

from tracer.errors import TracerError
from tracer.model import Attempt, Call, Notice, Run, Verdict
from tracer.text import dollars, number, one_line, plural

__tracebackhide__ = True  # pytest then ends the traceback in the user's test

_MOST_LINES = 15


class Assertions:
    """Mixed into `tracer.Run`. An argument given must equal the call's; those left out may be anything."""

    def assert_no_findings(self, *rules: str) -> None:
        """No warning or error; or, given rules, no finding of those rules, notes included."""
        from tracer.rules.registry import rule_named

        run = cast(Run, self)
        for rule in set(rules) - {finding.rule for finding in run.findings}:
            rule_named(rule)  # with a misspelled name, this could never fail
        found = [
            finding
            for finding in run.findings
            if (finding.rule in rules or (finding.rule == "rule-crash" and finding.value in rules))
            or (not rules and finding.is_fault)
            if not finding.dismissed
        ]
        if found:
            lines = [line for f in found for line in (f"turn {f.turn}, {f.rule}: {f.message}", f"  fix: {f.fix}")]
            _fail(run, f"has {plural(len(found), 'finding')}:", lines)

    def assert_called(self, tool: str, /, *, times: int | None = None, **arguments: Any) -> None:
        """The model called the tool with these arguments: at least once, or exactly `times` times."""
        run = cast(Run, self)
        count = len(_calls(run, tool, arguments))
        if not (count if times is None else count == times):
            wanted = _spell(tool, arguments)
            told = f"never called {wanted}."
            if times is not None:
                told = f"called {wanted} {plural(count, 'time')}, not {times}."
            _fail_with_calls(run, told, _calls(run, tool, {}) or run.calls)

    def assert_not_called(self, tool: str, /, **arguments: Any) -> None:
        """The model never asked for the tool with these arguments. A denied call still counts as asked for."""
        run = cast(Run, self)
        if calls := _calls(run, tool, arguments):
            _fail(run, f"called {_spell(tool, arguments)}:", map(_call_line, calls))

    def assert_called_before(self, first: str, then: str, /, **arguments: Any) -> None:
        """Both were called, with these arguments, and `first` in an earlier turn than any call of `then`."""
        run = cast(Run, self)
        for tool in (first, then):
            self.assert_called(tool, **arguments)
        earlier, later = _calls(run, first, arguments), _calls(run, then, arguments)
        if earlier[0].turn >= later[0].turn:
            told = f"called {_spell(then, arguments)} before it had a result of {_spell(first, arguments)}."
            _fail_with_calls(run, told, sorted(earlier + later, key=lambda call: call.index))

    def assert_at_most(
        self, *, turns: int | None = None, tokens: int | None = None, cost_usd: float | None = None
    ) -> None:
        """`tokens` is all input, cached or not, and output. An unknown figure fails."""
        run = cast(Run, self)
        figures: list[tuple[str, Any, Any, Any]] = [
            ("turns", turns, run.turn_count, number),
            ("tokens", tokens, run.usage.total_tokens, number),
            ("cost", cost_usd, run.usage.cost_usd, dollars),
        ]
        if all(limit is None for _, limit, _, _ in figures):
            raise TracerError("assert_at_most() needs turns=, tokens= or cost_usd=.")
        over = [
            f"{name}: {show(actual)}, and at most {show(limit)} allowed"
            for name, limit, actual, show in figures
            if limit is not None and (actual is None or actual > limit)
        ]
        if over:
            _fail(run, "is not within its limits:", over)

    def assert_decision(self, verdict: Verdict, *, tool: str | None = None, rule: str | None = None) -> None:
        """A guardrail reached this verdict, on a call of this tool and by this rule if they are given."""
        run = cast(Run, self)
        if not any(d.verdict == verdict and tool in (None, d.name) and rule in (None, d.rule) for d in run.decisions):
            wanted = f"{verdict} decision" + f" on {tool}" * bool(tool) + f" by the rule {rule}" * bool(rule)
            lines = [f"turn {d.turn}: {d.verdict} {d.name or 'the run'} ({d.summary()})" for d in run.decisions]
            _fail(run, f"has no {wanted}. {'Its decisions:' if lines else 'It has none at all.'}", lines)

    def assert_complete(self) -> None:
        """The run came to its end: no cap, cut-off answer, failed request or unanswered call."""
        run = cast(Run, self)
        if run.status == "complete":
            return
        lines = [f"{_call_line(call)} has no result" for call in run.calls if call.result_step is None]
        lines += [notice.text for notice in run.of_type(Notice) if notice.reason == "cap"]
        lines += [f"turn {a.turn} failed: {a.summary()}" for a in run.of_type(Attempt) if a.turn > run.turn_count]
        lines += [f"turn {turn.turn}, the last, stopped on {turn.stop_reason}" for turn in run.turns[-1:]]
        _fail(run, f"is {run.status}, not complete:", lines)


def _calls(run: Run, tool: str, arguments: Mapping[str, Any]) -> list[Call]:
    def fits(given: Any) -> bool:
        return all(isinstance(given, dict) and key in given and value == given[key] for key, value in arguments.items())

    return [call for call in run.calls if call.name == tool and fits(call.arguments)]


def _spell(tool: str, arguments: Mapping[str, Any]) -> str:
    return f"{tool}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})" if arguments else tool


def _call_line(call: Call) -> str:
    return f"turn {call.turn}: {call.name}({call.summary()})"


def _fail_with_calls(run: Run, told: str, calls: list[Call]) -> NoReturn:
    _fail(run, f"{told} {'It called:' if calls else 'It made no calls.'}", map(_call_line, calls))


def _fail(run: Run, told: str, details: Iterable[str]) -> NoReturn:
    lines = list(details)
    shown = [line[: len(line) - len(line.lstrip(" "))] + one_line(line, 300) for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append(f"… and {plural(len(lines) - _MOST_LINES, 'more line')}")
    raise AssertionError("\n  ".join([one_line(f"The run {run.name!r} {told}", 400), *shown]))
