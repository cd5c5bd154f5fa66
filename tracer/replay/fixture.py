"""What the `replay` fixture gives a test."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack, cast, get_args
from unittest import mock

from tracer import model
from tracer.analysis.scrub import SCRUBBED_TAG, scrub_runs
from tracer.api.run import Run
from tracer.errors import TracerError
from tracer.formats import read_runs, trace
from tracer.record.tracker import Labels
from tracer.replay import clients, tools
from tracer.replay.answers import Break
from tracer.replay.engine import Engine
from tracer.replay.journal import Journal
from tracer.replay.masks import Masks, MaskSetting
from tracer.replay.stop import Stop, remedy_for
from tracer.replay.watch import watching
from tracer.rules import Settings, check
from tracer.text import one_line
from tracer.wire.guarding import read_call

T = TypeVar("T")
Mode = Literal["none", "once", "rewrite"]
Trace = str | os.PathLike[str] | model.Run | Sequence[model.Run] | None


class Options(TypedDict, total=False):
    mask: MaskSetting
    """`True` for timestamps, UUIDs and temporary paths; or names of those, and regular expressions."""
    ignore: Collection[str]
    """Parts of a request to leave out of the comparison: "system", "tools", "results" or a parameter's name."""
    allow_unused: bool
    record: Mode
    expect_stop: str
    """A rule. The test passes only if the harness stops that rule's finding in the recording."""
    at_step: int
    """Which finding, if the rule has several."""
    then_say: str
    """The model's last answer after the stop."""


class Replay:
    """One test's replay. Call `finish` when the agent has ended; the pytest plugin does."""

    def __init__(self, folder: Path | None = None, mode: Mode = "none", default_name: str = "test") -> None:
        self._folder, self._mode = folder or Path.cwd(), mode
        self._default = Path("traces", re.sub(r"[^\w.-]+", "_", default_name).strip("_") + ".trace.jsonl")
        self._opened: tuple[Trace, Options] | None = None
        self._engine: Engine | None = None
        self._journal: Journal | None = None
        self._record_to: Path | None = None
        self._replaced: list[model.Run] = []
        self._wrapped: set[str] = set()
        self._exits = ExitStack()
        self._finished = False

    def client(
        self, trace: Trace = None, *, sdk: str | None = None, max_retries: int | None = None, **options: Unpack[Options]
    ) -> Any:
        """A client of the SDK that the trace was recorded with. A path is taken from the test file's folder."""
        return self._client(trace, sdk, False, max_retries, options)

    def async_client(
        self, trace: Trace = None, *, sdk: str | None = None, max_retries: int | None = None, **options: Unpack[Options]
    ) -> Any:
        return self._client(trace, sdk, True, max_retries, options)

    def serve(self, trace: Trace = None, **options: Unpack[Options]) -> str:
        """For an agent that makes its own client: serve on loopback, and point the base URL variables there."""
        from tracer.proxy.mounts import Mounts
        from tracer.proxy.process import program_environment
        from tracer.proxy.server import Server
        from tracer.replay.serve import dummy_keys, recording, replaying

        journal = self._open(trace, options)
        if self._engine is None:
            mounts = Mounts.choose()
            server = Server(recording(mounts, journal), mounts=mounts)
        else:
            server = Server(replaying(self._engine))
        url = self._exits.enter_context(server).url
        self._exits.enter_context(
            mock.patch.dict(os.environ, program_environment(url, dummy_keys() if self._engine else None))
        )
        return url

    def resend(self, trace: Trace = None) -> None:
        """With no agent: send the recorded requests through the real SDK, and have it parse each answer."""
        self._open(trace, {"record": "none"})
        assert self._engine is not None
        clients.resend(self._engine)

    def inject(self, failure: int | Break, *, turn: int, times: int = 1) -> None:
        """Fail the request for a turn, before its recorded answer: with an HTTP status, or a break of the stream."""
        self._replaying("inject").inject(turn, failure, times)

    def tool(
        self, tool: T, *, name: str | None = None, raises: Callable[[str], Exception] = tools.RecordedToolError
    ) -> T:
        """A stand-in that gives the recorded result and does not run. While recording, the real tool runs."""
        self._wrapped.add(name or getattr(tool, "name", None) or cast(Any, tool).__name__)
        return cast(T, tools.from_trace(tool, name, raises, self._engine_now))

    def result(self, call: Any) -> model.Content:
        """The recorded result of a call, given as its id or its block."""
        engine, call_id = self._replaying("result"), read_call(call)[0]
        return tools.recorded_content(engine, engine.calls.find(call_id), call_id)

    def decide(self, call: Any, verdict: model.Verdict, *, rule: str = "", reason: str = "") -> None:
        """Put a guardrail's decision into `run`, as `rec.decide` does."""
        self._started().decide(model.Decision(call=read_call(call)[0], verdict=verdict, rule=rule, reason=reason))

    @property
    def recording(self) -> bool:
        """Whether the test is talking to the real API."""
        return self._record_to is not None

    @property
    def runs(self) -> list[Run]:
        """What the agent has done in this test, checked by the rules: a run for each conversation."""
        return [Run.of(run) for run in self._started().runs()]

    @property
    def run(self) -> Run:
        """The last top-level one of `runs`."""
        runs = self.runs
        if not runs:
            raise AssertionError("The agent has not called the model. Give it the client from replay.client().")
        return model.main_run(runs)

    @property
    def departure(self) -> str | None:
        """The verdict, if a request has departed from the recording."""
        return self._engine.verdict() if self._engine is not None and self._engine.departures else None

    def explain(self, error: BaseException) -> None:
        """A harness may stop a finding by raising, which only the test can tell from a crash."""
        stop = None if self._engine is None else self._engine.stop
        if stop is not None and not isinstance(error, AssertionError) and stop.reached:
            error.add_note(
                f"tracer: this counts as a crash. If it is how your harness stops the {one_line(stop.finding.rule)}, "
                f"call the agent within `with pytest.raises({type(error).__name__}):`."
            )

    def finish(self) -> None:
        """Raise `AssertionError` unless the replay went as recorded; or, when recording, write the trace. Only once."""
        __tracebackhide__ = True
        self.close()
        if self._finished:
            return
        self._finished = True
        if self._record_to is not None:
            self._save(self._record_to)
        elif self._engine is not None and self._opened is not None:
            self._engine.calls.visible |= self._wrapped
            if why := self._engine.verdict(allow_unused=self._opened[1].get("allow_unused", False)):
                raise AssertionError(why)

    def close(self) -> None:
        self._exits.close()

    def _client(self, trace: Trace, sdk: str | None, is_async: bool, max_retries: int | None, options: Options) -> Any:
        journal = self._open(trace, options)
        given = {} if max_retries is None else {"max_retries": max_retries}
        if self._engine is not None:
            return clients.replaying_client(self._engine, sdk, is_async, given)
        from tracer.record.clients import Watcher

        watcher = Watcher(journal.take)
        self._exits.callback(watcher.close)
        return watcher.wrap(
            clients.reporting_to(journal, clients.sdk_class(sdk or clients.sdk_of(self._replaced), is_async))(**given)
        )

    def _open(self, trace: Trace, options: Options) -> Journal:
        """Several clients of one test share its trace."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TracerError(f"There is no option {min(unknown)}=. There are: {', '.join(Options.__annotations__)}.")
        if self._opened is not None:
            if trace not in (None, self._opened[0]) or options not in ({}, self._opened[1]):
                raise TracerError("A test replays one trace, with one set of options. A trace can hold several runs.")
            return self._started()
        # A regression test is about what the model did that once, so it is never recorded again.
        mode = "none" if "expect_stop" in options else options.get("record", self._mode)
        if mode not in get_args(Mode):
            raise TracerError(f"The record mode is none, once or rewrite, not {mode!r}.")
        if trace is None or isinstance(trace, str | os.PathLike):
            path = self._path(Path(trace or self._default))
            if mode == "rewrite" or (mode == "once" and not path.exists()):
                self._replaced = _replaceable(path)
                self._record_to, self._journal = path, Journal(Labels("pytest", path.name.partition(".")[0]))
            elif not path.exists():
                raise TracerError(f"There is no trace at {path}. Record it with `pytest --tracer-record=once`.")
            else:
                self._play(list(read_runs(path, mask=False)), options)  # nothing of it is stored
        else:
            self._play([trace] if isinstance(trace, model.Run) else list(trace), options)
        self._opened = trace, options
        return self._started()

    def _path(self, given: Path) -> Path:
        beside = self._folder / given
        return given.absolute() if given.exists() and not beside.exists() else beside

    def _play(self, runs: list[model.Run], options: Options) -> None:
        if not runs:
            raise TracerError("The trace holds no run.")
        ignore = options.get("ignore", ())
        ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        found = _finding(runs, options["expect_stop"], options.get("at_step")) if "expect_stop" in options else None
        if found and remedy_for(*found) == "redefine":
            ignored.add("tools")
        engine = self._engine = Engine(runs, mask=options.get("mask", False), ignore=ignored)
        self._journal = engine.journal
        if found:
            engine.stop = Stop(*found, engine.calls, engine.journal)
            engine.closing_words = options.get("then_say", engine.closing_words)
            self._exits.enter_context(watching(engine.calls, (call.name for call in found[0].calls)))

    def _started(self) -> Journal:
        if self._journal is None:
            raise TracerError("No trace is open yet. Call replay.client(TRACE) first.")
        return self._journal

    def _engine_now(self) -> Engine | None:
        self._started()
        return self._engine

    def _replaying(self, method: str) -> Engine:
        if (engine := self._engine_now()) is None:
            raise TracerError(f'replay.{method}() needs a recording, and this test is making one. Pass record="none".')
        return engine

    def _save(self, path: Path) -> None:
        """In one step, since another worker may be reading or writing the same file."""
        runs = self._started().runs()
        if not any(run.turn_count for run in runs):
            raise AssertionError(f"The model gave no answer, so {path.name} was not written.")
        if self._opened is not None and any(SCRUBBED_TAG in run.tags for run in self._replaced):
            runs = scrub_runs(runs, Masks(self._opened[1].get("mask", False)).own)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_bytes(b"".join(trace.write(runs)))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _replaceable(path: Path) -> list[model.Run]:
    if not path.exists():
        return []
    if not path.name.endswith(".trace.jsonl"):
        raise TracerError(
            f'Recording would overwrite {path}, which is no *.trace.jsonl. Rename it, or pass record="none".'
        )
    return list(read_runs(path, mask=False))


def _finding(runs: list[model.Run], rule: str, step: int | None) -> tuple[model.Run, model.Finding]:
    """A trace file's own findings count, so that a test keeps its meaning when the rules change."""
    for run in runs:
        run.findings = run.findings or check(run, Settings.find())
    every = [
        (run, finding) for run in sorted(runs, key=lambda run: run.parent is None)[::-1] for finding in run.findings
    ]
    chosen = [(run, finding) for run, finding in every if finding.rule == rule and step in (None, finding.step)]
    if not chosen:
        there = one_line(", ".join(f"{finding.rule} at step {finding.step}" for _, finding in every), 300)
        wanted = f"{rule} finding" + f" at step {step}" * (step is not None)
        raise TracerError(f"The trace has no {wanted}. It has {there or 'no findings'}.")
    return chosen[0]
