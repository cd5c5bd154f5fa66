"""`tracer.record()`: recording inside the agent's own process."""

import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from tracer.api.database import Database, PathLike
from tracer.api.run import Run
from tracer.errors import TracerError
from tracer.model import Decision, Verdict
from tracer.record.clients import Watcher
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels

Client = TypeVar("Client")


class Recording:
    """Each conversation of a wrapped client becomes a run of its own, under this recording's name."""

    def __init__(self, name: str | None, tags: Mapping[str, object] | None, db: PathLike | None) -> None:
        self._database = Database(db)
        labels = Labels("python", name, {key: str(value) for key, value in (tags or {}).items()})
        self._recorder = Recorder(self._database.path, labels)
        self._watcher = Watcher(self._recorder.submit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._watcher.close()
        self._recorder.close(wait_for_lock=False)

    def wrap(self, client: Client) -> Client:
        """A client like the given one, whose model calls are recorded."""
        return self._watcher.wrap(client)

    def decide(self, call: Any, verdict: Verdict, *, rule: str = "", reason: str = "") -> None:
        """Record a guardrail's decision on a call, given as its id or its block."""
        self._recorder.decide(Decision(call=_id_of(call), verdict=verdict, rule=rule, reason=reason))

    @contextmanager
    def call(self, call: Any) -> Iterator[None]:
        """Time a tool, and keep the full traceback if it raises. The exception goes on as it would."""
        call_id, started, failure = _id_of(call), time.perf_counter(), None
        try:
            yield
        except BaseException:
            failure = traceback.format_exc()
            raise
        finally:
            self._recorder.time_call(call_id, (time.perf_counter() - started) * 1000, failure)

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


def _id_of(call: Any) -> str:
    if isinstance(call, str):
        return call
    fields = call if isinstance(call, Mapping) else vars(call)
    return str(fields.get("call_id") or fields["id"])
