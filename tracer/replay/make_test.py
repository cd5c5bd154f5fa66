"""Writing a trace file and a pytest file for it. Text from the trace goes only into literals and quoted comments."""

import ast
import json
import keyword
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from tracer.analysis.scrub import personal_data, scrub_runs
from tracer.analysis.scrub_text import StandIns
from tracer.errors import TracerError
from tracer.formats import trace
from tracer.model import Exchanged, Finding, Run
from tracer.replay.stop import DEMANDS, remedy_for
from tracer.text import one_line, plural

_WIDTH = 88
"""Ruff's and Black's default."""
_PLAIN = str.maketrans({"…": "...", "→": "->", "“": '"', "”": '"', "’": "'", "—": "-", "#": "No. "})
_PROJECT_ROOTS = (".", "src")
_TAKEN = ("replay", "client", "asyncio", "sys", "Path", "TRACE")


@dataclass
class Written:
    test: Path
    trace: Path
    personal_data: list[str]
    """What the trace file recognisably holds, as counts."""
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Agent:
    imports: list[str]
    call: str
    is_async: bool = False
    warning: str | None = None


def make_test(
    run: Run,
    folder: Path | str,
    finding: int | Finding | None = None,
    agent: str | None = None,
    *,
    children: Sequence[Run] = (),
    scrub: Sequence[str] | None = None,
) -> Written:
    """`finding` counts from 1, `agent` is MODULE:FUNCTION, and `scrub` lists patterns besides the built-in ones.

    `children` are the other runs that the agent made. No file is overwritten.
    """
    if not any(isinstance(step, Exchanged) for step in run.steps):
        raise TracerError(f"The run {run.id} has no request to a model, so there is nothing to replay.")
    if isinstance(finding, Finding):
        finding = 1 + [each.key for each in run.findings].index(finding.key)
    if finding is not None and not 1 <= finding <= len(run.findings):
        raise TracerError(f"There is no finding {finding}: {run.id} has {plural(len(run.findings), 'finding')}.")
    called = None if agent is None else _read_agent(agent, Path(folder))
    # Of several top-level runs in a file, the last is the one that the file stands for.
    runs = [*(each for each in children if each.parent is None), run, *(each for each in children if each.parent)]
    options: list[str] = []
    warnings = [called.warning] if called and called.warning else []
    if scrub is not None:
        stand_ins = StandIns(scrub)
        runs = scrub_runs(runs, stand_ins)
        run = next(each for each in runs if each.id == run.id)
        options += _masks(stand_ins, warnings)
    chosen = None if finding is None else run.findings[finding - 1]
    stem = _slug(run.name) or "run"
    if chosen is not None:
        remedy_for(run, chosen)
        options[:0] = [f"expect_stop={_literal(chosen.rule)}", f"at_step={chosen.step}"]
        stem += "" if _slug(chosen.rule) in stem else f"_{_slug(chosen.rule)}"
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        test_path, trace_path = next(_free_names(folder, stem))
        with trace_path.open("xb") as file:
            file.writelines(trace.write(runs))
        with test_path.open("x", encoding="utf-8") as file:
            file.write("\n".join(_source(run, runs, trace_path.name, chosen, called, options)) + "\n")
    except OSError as error:
        raise TracerError(f"Cannot write to {folder}: {error.strerror}.") from error
    return Written(test_path, trace_path, personal_data(runs), warnings)


def _masks(stand_ins: StandIns, warnings: list[str]) -> list[str]:
    """A pattern for a kind of value lets a replay pair stand-ins with real values. One that names a value is secret."""
    of_a_kind = []
    for pattern in stand_ins.patterns:
        swapped = [new for old, new in stand_ins.others.items() if pattern.fullmatch(old)]
        if swapped and all(map(pattern.fullmatch, swapped)):
            of_a_kind.append(_literal(pattern.pattern))
        elif swapped:
            warnings.append(
                f"The test does not name {one_line(pattern.pattern)!r}. Where the agent or its tools say that, "
                "give them the stand-in from the trace."
            )
    return [f"mask=[{', '.join(of_a_kind)}]"] if of_a_kind else []


def _free_names(folder: Path, stem: str) -> Iterator[tuple[Path, Path]]:
    for number in count(1):
        name = stem if number == 1 else f"{stem}_{number}"
        paths = folder / f"test_{name}.py", folder / f"{name}.trace.jsonl"
        if not any(path.exists() for path in paths):
            yield paths


def _source(
    run: Run, runs: Sequence[Run], trace_name: str, finding: Finding | None, agent: _Agent | None, options: list[str]
) -> Iterator[str]:
    yield '"""Replays a recorded run. It needs no API key and no network."""\n'
    yield from agent.imports if agent else ["import pytest"]
    yield f"\nTRACE = {_literal(trace_name)}\n\n"
    if agent is None:
        yield "def test_the_trace_replays_through_the_sdk(replay):"
        yield "    replay.resend(TRACE)\n"
        yield f"    assert sum(run.turn_count for run in replay.runs) == {sum(each.turn_count for each in runs)}\n\n"
        yield '@pytest.mark.skip(reason="Call your agent below, then remove this line.")'
    if finding is None:
        yield "def test_the_agent_does_as_recorded(replay):"
    else:
        yield f"def test_{_slug(finding.rule) or 'finding'}_is_stopped(replay):"
        yield from _comment(f"The recording has this at turn {finding.turn}, and the replay repeats it:")
        yield from _comment(one_line(finding.message, 400), "> ")
        yield from _comment(f"To pass, the harness must {DEMANDS[remedy_for(run, finding)]}.")
    yield from _call("client = replay." + "async_" * bool(agent and agent.is_async) + "client", ["TRACE", *options])
    yield ""
    if agent is None:
        yield "    # Your agent goes here, in place of the next line: my_agent(client)"
        yield '    pytest.fail(f"No agent was given this {type(client).__name__} client.")'
    else:
        yield f"    {agent.call}"
    if finding is None:
        yield from _assertions(run)


def _assertions(run: Run) -> Iterator[str]:
    yield ""
    yield f"    replay.run.assert_at_most(turns={run.turn_count})"
    if run.status == "complete" and run.turns and not run.turns[-1].call_count:
        yield "    replay.run.assert_complete()"
    faults = dict.fromkeys(finding.rule for finding in run.findings if finding.severity != "note")
    if faults:
        yield from _comment("The recording has findings. To test for a fix, use `tracer make-test --finding`:")
        yield from _comment(one_line(", ".join(faults)), "> ")
    else:
        yield "    replay.run.assert_no_findings()"


def _call(function: str, arguments: list[str]) -> list[str]:
    """Laid out as a formatter would."""
    joined = ", ".join(arguments)
    if len(line := f"    {function}({joined})") <= _WIDTH:
        return [line]
    return [f"    {function}(", *(f"        {argument}," for argument in arguments), "    )"]


def _comment(text: str, quote: str = "") -> list[str]:
    """ASCII and without `#`, so that no tool takes it for a directive."""
    plain = text.translate(_PLAIN).encode("ascii", "backslashreplace")
    return textwrap.wrap(plain.decode(), _WIDTH, initial_indent=f"    # {quote}", subsequent_indent=f"    # {quote}")


def _literal(text: str) -> str:
    if text.isascii() and text.isprintable() and "\\" in text and '"' not in text and not text.endswith("\\"):
        return f'r"{text}"'
    return json.dumps(text) if text.isascii() and '"' not in text else ascii(text)


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower())[:40].strip("_")


def _read_agent(spelled: str, tests: Path) -> _Agent:
    """The agent's module is read, never run."""
    module, _, function = spelled.partition(":")
    if module.endswith(".py"):
        module = ".".join(Path(module).with_suffix("").parts)
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in (*module.split("."), function)):
        raise TracerError(f"--agent takes MODULE:FUNCTION, such as shop.agent:run, not {spelled!r}.")
    name = "agent" if function in _TAKEN or function.startswith("test") else function
    agent = _Agent([f"from {module} import {function}" + " as agent" * (name != function)], f"{name}(client)")
    stem = Path(*module.split("."))
    places = (
        (root, Path(root, file))
        for root in (*_PROJECT_ROOTS, *sys.path)
        for file in (stem.with_suffix(".py"), stem / "__init__.py")
    )
    try:
        root, file = next(place for place in places if place[1].is_file())
        statements = ast.parse(file.read_bytes()).body
    except (StopIteration, OSError, SyntaxError, ValueError):
        agent.warning = f"The module {module} cannot be read from here. Check the test's import."
        return agent
    standard: list[str] = []
    # Plain `pytest` puts only the test's own folder on the path.
    if root in _PROJECT_ROOTS and (way := Path(os.path.relpath(Path(root).resolve(), tests.resolve()))).parts:
        standard = ["import sys", "from pathlib import Path"]
        agent.imports[:0] = [f"sys.path.append(str(Path(__file__).parent / {_literal(way.as_posix())}))", ""]
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and statement.name == function:
            parameters = statement.args
            if len(parameters.posonlyargs + parameters.args) - len(parameters.defaults) > 1:
                agent.warning = f"{function} takes more than a client. Add the other arguments in the test."
            if isinstance(statement, ast.AsyncFunctionDef):
                standard.insert(0, "import asyncio")
                agent.call, agent.is_async = f"asyncio.run({agent.call})", True
    agent.imports[:0] = [*standard, ""] if standard else []
    return agent
