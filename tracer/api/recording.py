"""`tracer.record()`: recording inside the agent's own process."""

import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tracer.api.database import Database, PathLike
from tracer.api.run import Run
from tracer.errors import TracerError
from tracer.model import Decision, Verdict
from tracer.record.clients import Watcher
from tracer.record.exchange import Exchange
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels
from tracer.wire.guarding import read_call

# Guardrails are imported when they are first used, so that plain recording does not pay for them.
if TYPE_CHECKING:
    from tracer.guard.checkpoint import Ask, Checkpoint
    from tracer.guard.policy import Policy, PolicySource

Client = TypeVar("Client")


class Recording:
    """Each conversation of a wrapped client becomes a run of its own, under this recording's name."""

    def __init__(
        self,
        name: str | None = None,
        tags: Mapping[str, object] | None = None,
        db: PathLike | None = None,
        policy: "PolicySource | None" = None,
        ask: "Ask | None" = None,
        source: str = "python",
    ) -> None:
        self._policy: Policy | None = None
        if policy is not None:
            from tracer.guard import policy as policies

            self._policy = policies.Policy.load(policy)
        self._database = Database(db)
        labels = Labels(source, name, {key: str(value) for key, value in (tags or {}).items()})
        self._recorder = Recorder(self._database.path, labels)
        self._watcher = Watcher(self._submit)
        self._ask = ask
        self._listeners: dict[Callable[[Decision], object], None] = {}
        self._checkpoint: Checkpoint | None = None
        self._lock = threading.Lock()
        if policy is not None:
            self._guarded()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._watcher.close()
        self._recorder.close(wait_for_lock=False)

    def wrap(self, client: Client) -> Client:
        """A client like the given one, whose model calls are recorded. At a policy's cap, they raise `Denied`."""
        if listener := getattr(client, "tracer_decide", None):  # a replay, which wants to see the decisions too
            self._listeners[listener] = None
        return self._watcher.wrap(client)

    def decide(self, call: Any, verdict: Verdict, *, rule: str = "", reason: str = "") -> None:
        """Record your own guardrail's decision on a call, given as its id or its block."""
        decision = Decision(call=read_call(call)[0], verdict=verdict, rule=rule, reason=reason)
        self._recorder.decide(decision)
        self._announce(decision)
        if self._checkpoint is not None:
            self._checkpoint.guard.hear(decision)

    def check(self, call: Any) -> Any:
        """Put a call to the policy. Gives the arguments to run it with, or raises `Denied`."""
        from tracer.guard.runners import Runner

        return Runner.finish(self._with_policy("check").check(*read_call(call), Runner()))[1]

    @contextmanager
    def call(self, call: Any) -> Iterator[Any]:
        """Time a tool, and keep the full traceback if it raises. The exception goes on as it would.

        With a policy, the call is first checked as by `check`. The block gets the arguments to run it with.
        """
        call_id, _, arguments = read_call(call)
        if self._policy is not None:
            arguments = self.check(call)
        with self._timed(call_id):
            yield arguments

    def guard(self, tools: Iterable[Any]) -> list[Any]:
        """The same tools, each checked by the policy before it runs: for the SDK's tool runner, or your own loop."""
        from tracer.guard.wrapping import wrap_tool

        checkpoint = self._with_policy("guard")
        return [wrap_tool(tool, checkpoint, self._timed) for tool in tools]

    def phase(self, name: str) -> None:
        """From now on, allow only the tools that the policy lists for this phase."""
        self._with_policy("phase").enter_phase(name)

    def loop(self, client: Any, *, tools: Iterable[Any] = (), resume: str | None = None, **params: Any) -> Any:
        """Run the guarded loop to its end, and give its `Outcome`. With an async client, await it.

        `params` go to the client's `create`. `resume` names a stored run to go on from, in place of `messages`.
        """
        from tracer.guard.loop import Loop
        from tracer.guard.runners import Runner

        loop = Loop(self.wrap(client), tools, params, self._guarded(), self._timed)
        if resume is not None:
            self._recorder.flush()
            loop.resume(resume, self._database.load)
        return loop.run() if loop.is_async else Runner.finish(loop.run())

    @property
    def runs(self) -> list[Run]:
        """What has been recorded so far, oldest first."""
        self._recorder.flush()
        return [self._database.load(run_id) for run_id in list(self._recorder.run_ids)]

    @property
    def run(self) -> Run:
        """The newest of `runs`."""
        self._recorder.flush()
        if not self._recorder.run_ids:
            raise TracerError("Nothing has been recorded yet. Use the client that rec.wrap() returns.")
        return self._database.load(list(self._recorder.run_ids)[-1])

    @contextmanager
    def _timed(self, call_id: str) -> Iterator[None]:
        started, failure = time.perf_counter(), None
        try:
            with nullcontext() if self._checkpoint is None else self._checkpoint.running(call_id):
                yield
        except BaseException:
            failure = traceback.format_exc()
            raise
        finally:
            elapsed = (time.perf_counter() - started) * 1000
            self._recorder.time_call(call_id, elapsed, failure)
            if failure is not None and self._checkpoint is not None:
                self._checkpoint.guard.note_failure(call_id, elapsed, failure)

    def _submit(self, exchange: Exchange) -> None:
        self._recorder.submit(exchange)
        if self._checkpoint is not None:
            self._checkpoint.observe(exchange)

    def _announce(self, decision: Decision) -> None:
        for listener in list(self._listeners):
            listener(decision)

    def _with_policy(self, method: str) -> "Checkpoint":
        if self._policy is None:
            raise TracerError(f"{method}() needs a policy: tracer.record(policy=...).")
        return self._guarded()

    def _guarded(self) -> "Checkpoint":
        from tracer.guard.checkpoint import Checkpoint

        with self._lock:
            if self._checkpoint is None:
                self._checkpoint = Checkpoint(self._policy, self._recorder, self._ask)
                self._checkpoint.guard.listeners.append(self._announce)
                self._watcher.gate = self._checkpoint.gate
            return self._checkpoint
