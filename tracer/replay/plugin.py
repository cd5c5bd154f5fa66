"""The pytest plugin. It loads in every pytest run, so the rest is imported only when a test asks for `replay`."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tracer.replay.fixture import Replay

_REPLAY: "pytest.StashKey[Replay]" = pytest.StashKey()
_MODES_HELP = "none: only replay (default); once: record traces that are missing; rewrite: record them all again"


def pytest_addoption(parser: pytest.Parser) -> None:
    # Not --record-mode, which pytest-recording has taken.
    parser.getgroup("tracer").addoption("--tracer-record", choices=("none", "once", "rewrite"), help=_MODES_HELP)
    parser.addini("tracer_record", _MODES_HELP, default="none")


@pytest.fixture
def replay(request: pytest.FixtureRequest) -> Iterator["Replay"]:
    """Answer an agent's model calls from a trace file: `my_agent(replay.client("refund.trace.jsonl"))`."""
    from tracer.replay.fixture import Replay

    config, node = request.config, request.node
    mode = config.getoption("tracer_record") or config.getini("tracer_record")
    name = f"{node.path.stem}.{node.nodeid.partition('::')[2]}"
    session = node.stash[_REPLAY] = Replay(node.path.parent, mode, name)
    yield session
    session.close()
    del node.stash[_REPLAY]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The verdict is given here and not at teardown, where it would be an error beside a test that passed."""
    try:
        yield
    except (KeyboardInterrupt, pytest.skip.Exception, pytest.exit.Exception):
        raise
    except BaseException as error:
        if _REPLAY not in item.stash:
            raise
        # What the agent made of a refused request is only the echo of the departure.
        why = item.stash[_REPLAY].departure
        if why is None:
            item.stash[_REPLAY].explain(error)
            raise
        why += f"\n(The test then ended with {type(error).__name__}.)"
    else:
        why = _verdict(item.stash[_REPLAY]) if _REPLAY in item.stash else None
    if why is not None:
        pytest.fail(why, pytrace=False)


def _verdict(session: "Replay") -> str | None:
    try:
        session.finish()
    except AssertionError as failure:
        return str(failure)
    return None
