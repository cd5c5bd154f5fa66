"""The real Claude Code against a replay. It runs only where the one network is loopback."""

import os
import subprocess

import tracer
from tests.proxy.test_claude_code import CLAUDE, home
from tests.support import TRACER
from tests.support.namespace import in_own_network
from tracer.demo.scripted import say, scripted_model, use


def claude(*command):
    environment = {
        "PATH": "/usr/bin:/bin",
        **dict.fromkeys(("HOME", "TMPDIR"), str(home())),
        "TRACER_DB": os.environ["TRACER_DB"],
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }
    program = [*TRACER, *command, "--", CLAUDE, "-p", "Read a.txt", "--allowedTools", "Read"]
    return subprocess.run(program, env=environment, cwd=home(), input="", capture_output=True, text=True)


def record_replay_and_fork():
    file = home() / "a.txt"
    file.write_text("The order is ORD-48213.")
    answers = iter([[use("Read", file_path=str(file))], [say("Recorded.")], [say("Forked.")]])
    with scripted_model(lambda _: next(answers)) as model:
        assert claude("run", "--name", "read", "--upstream", model.url).stdout == "Recorded.\n"
        replayed = claude("replay", "read", "--mask")
        assert (replayed.returncode, replayed.stdout) == (0, "Recorded.\n"), replayed.stderr
        forked = claude("fork", "read", "--at", "2", "--mask", "--upstream", model.url)
        assert (forked.returncode, forked.stdout) == (0, "Forked.\n"), forked.stderr
    file.write_text("The order is gone.")
    changed = claude("replay", "read", "--mask")
    assert changed.returncode == 1 and "The order is gone." in changed.stderr, changed.stderr


def test_claude_code_replays_and_forks():
    in_own_network(record_replay_and_fork)
    assert tracer.load("read-fork").forked_from == tracer.load("read").id
