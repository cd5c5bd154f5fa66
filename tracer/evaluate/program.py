"""Running the user's agent on each case, through a private proxy."""

import contextlib
import os
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tracer.api.database import Database, PathLike
from tracer.errors import TracerError
from tracer.evaluate.cases import Case, Cases, cases_of
from tracer.evaluate.matching import CASE_TAG, TRY_TAG
from tracer.evaluate.offer import Offer
from tracer.evaluate.report import Evaluation, compare
from tracer.evaluate.score import Problem, Score, score
from tracer.proxy.mounts import Mounts
from tracer.proxy.process import program_environment
from tracer.proxy.recording import recorded
from tracer.proxy.server import Server
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels

PLACEHOLDER = "{request}"
_STDERR = 2


def evaluate_program(
    cases: Cases,
    command: Sequence[str],
    *,
    name: str = "eval",
    repeat: int = 1,
    timeout: float = 600,
    upstream: str | None = None,
    openai_upstream: str | None = None,
    db: PathLike | None = None,
    check_names: bool = True,
    on_score: Callable[[Score], object] = lambda score: None,
) -> Evaluation:
    """Start the program `repeat` times for each case, record it under `name`, and score those runs alone.

    It gets the request on stdin, in `TRACER_REQUEST`, and in place of an argument that is exactly `{request}`.
    """
    chosen, scores = cases_of(cases), []
    with Database(db, create=True) as database:
        program = _Program(command, name, timeout, (upstream, openai_upstream), database)
        for case in chosen:
            for _ in range(repeat):
                scores.append(program.try_case(case))
                on_score(scores[-1])
    evaluation = Evaluation(name, chosen, scores, offer=program.offer)
    if check_names:
        compare(evaluation).check_names()
    return evaluation


@dataclass
class _Program:
    command: Sequence[str]
    name: str
    timeout: float
    upstreams: tuple[str | None, str | None]
    database: Database
    offer: Offer = field(default_factory=Offer)

    def try_case(self, case: Case) -> Score:
        store = self.database.store  # a database that cannot be opened must stop us before anything is spent
        mounts = Mounts.choose(*self.upstreams)
        kept = mounts.left_alone()
        about = {"TRACER_REQUEST": case.request, "TRACER_CASE": case.name}
        tags = {CASE_TAG: case.name, TRY_TAG: secrets.token_hex(4)}
        recorder = Recorder(self.database.path, Labels("eval", self.name, tags))
        try:
            with Server(recorded(mounts, recorder), mounts=mounts) as proxy:
                failure = self._run(case, program_environment(proxy.url, about, keep=kept))
        finally:
            recorder.close()
        for problem in recorder.problems.values():
            raise TracerError(f"The case {case.name!r} cannot be scored: {problem}")
        runs = list(map(store.load, recorder.run_ids))
        result = score(case, runs)
        self.offer.add(runs)
        if failure or not runs:
            silent = "; ".join(["the program made no request through the proxy", *kept.values()])
            result.problems.insert(0, Problem("no_answer", failure or silent))
        return result

    def _run(self, case: Case, environment: dict[str, str]) -> str | None:
        """What went wrong, if anything did. The program's output goes to stderr, since stdout is for the report."""
        arguments = [case.request if argument == PLACEHOLDER else argument for argument in self.command]
        with tempfile.TemporaryFile() as request:
            request.write(f"{case.request}\n".encode())
            request.seek(0)
            try:
                program = subprocess.Popen(arguments, env=environment, stdin=request, stdout=_STDERR, process_group=0)
            except OSError as error:
                raise TracerError(f"Cannot run {arguments[0]}: {error.strerror}.") from error
        try:
            status = program.wait(self.timeout)
        except subprocess.TimeoutExpired:
            return f"the program was stopped after {self.timeout:g} s"
        finally:
            if program.returncode is None:
                _stop(program)
        return f"the program ended with status {status}" if status else None


def _stop(program: "subprocess.Popen[bytes]") -> None:
    """With what it started: the agent is often the child of a launcher such as `uv run`."""
    with contextlib.suppress(AttributeError, ProcessLookupError):  # Windows has no process groups
        os.killpg(program.pid, signal.SIGKILL)
    program.kill()
    program.wait()
