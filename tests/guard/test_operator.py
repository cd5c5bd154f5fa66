"""A real agent process under `tracer run`, on a terminal of its own, and an operator somewhere else."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time

import psutil
import pytest

import tracer
from tests.guard.support import Model
from tests.support import ROOT, TRACER, cli
from tests.tui.support import user_of
from tracer.demo.scripted import use
from tracer.guard.operator import Operator

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")

REFUND = use("issue_refund", order_id="ORD-1001", amount=400)
AGENT = """
import json, os
from tests.guard.support import ANTHROPIC, Shop, client_for, own_loop

shop = Shop()
try:
    own_loop(ANTHROPIC, client_for(ANTHROPIC, os.environ["ANTHROPIC_BASE_URL"]), shop.tools, stream=True)
finally:
    print(json.dumps(shop.ran))
"""
ASKING_AGENT = """
import sys, tracer
from tests.guard.support import ANTHROPIC, Shop, guarded_loop

with tracer.record(policy={}) as rec:
    guarded_loop(rec, ANTHROPIC, sys.argv[1], (shop := Shop()).tools)
print("ran", len(shop.ran))
"""


@contextlib.contextmanager
def on_a_terminal(command, **streams):
    """Gives the process, a function that reads its terminal until a pattern shows, and one that types."""
    import fcntl
    import termios

    ours, theirs = os.openpty()
    process = subprocess.Popen(
        command,
        **{"stdin": theirs, "stdout": theirs, "stderr": theirs, **streams},
        cwd=ROOT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )

    def shows(pattern):
        screen = ""
        while not (found := re.search(pattern, screen)):
            screen += os.read(ours, 4096).decode()
        return found

    try:
        yield process, shows, lambda text: os.write(ours, text.encode())
    finally:
        process.terminate()
        process.wait()
        os.close(ours)
        os.close(theirs)


@contextlib.contextmanager
def held_agent(db, model):
    command = [
        *TRACER,
        "run",
        "--upstream",
        model.url,
        "--break",
        "tool:issue_refund",
        "--",
        sys.executable,
        "-c",
        AGENT,
    ]
    with on_a_terminal(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as (process, shows, _):
        secret = shows(r"secret: (\S+)\s")[1]
        while not Operator(db).pending():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        yield process, secret


async def test_an_edit_in_the_tui_runs_and_both_versions_are_in_the_trace(db):
    with Model([REFUND]) as model, held_agent(db, model) as (process, secret):
        for each in (watched := psutil.Process(process.pid), *watched.children(recursive=True)):
            assert secret not in f"{each.environ()}{each.cmdline()}"
        async with user_of(db) as user:
            await user.app.poll_held()
            await user.press("e")
            editor = user.screen.focused
            editor.text = editor.text.replace("400", "40")
            await user.answer("ctrl+s", secret)
            assert "Continued." in user.sees
        output, errors = process.communicate()
    assert json.loads(output) == [["issue_refund", "ORD-1001", 40]]
    run = tracer.load()
    assert (run.status, run.calls[0].arguments["amount"]) == ("complete", 400)
    assert [(each.verdict, each.by) for each in run.decisions] == [("ask", "breakpoint"), ("modify", "operator")]
    assert run.decisions[1].arguments["amount"] == 40
    assert secret not in output + errors
    assert not any(secret.encode() in path.read_bytes() for path in db.parent.rglob("*") if path.is_file())


def test_pending_approve_and_deny_from_a_shell(db):
    def answer(*arguments, typed):
        with on_a_terminal([*TRACER, *arguments]) as (command, shows, type_in):
            shows(r"(?s)issue_refund.*secret that the proxy showed")
            type_in(f"{typed}\n")
            return command.wait()

    second = use("issue_refund", order_id="ORD-1002", amount=1)
    with Model([REFUND], [second]) as model, held_agent(db, model) as (process, secret):
        (pending,) = json.loads(cli("pending", "--json").stdout)
        assert (pending["arguments"], pending["reason"]) == (REFUND["input"], "tool:issue_refund")
        assert answer("approve", typed="a guess") == 2
        assert answer("approve", pending["id"], typed=secret) == 0
        while "ORD-1002" not in cli("pending").stdout:
            assert process.poll() is None
        assert answer("deny", "--reason", "Not that one.", typed=secret) == 0
        output, errors = process.communicate()
    assert json.loads(output) == [["issue_refund", "ORD-1001", 400]]
    assert "Not that one." in errors
    assert not list(db.parent.glob("*-proxies"))


def test_the_guarded_loop_asks_at_the_terminal():
    with (
        Model([REFUND]) as model,
        on_a_terminal([sys.executable, "-c", ASKING_AGENT, model.url]) as (_, shows, type_in),
    ):
        shows(r"(?s)issue_refund.*400.*\[y/N\]")
        type_in("y\n")
        assert shows(r"ran (\d)")[1] == "1"


def test_a_bad_policy_keeps_the_program_from_starting(tmp_path):
    (tmp_path / "policy.toml").write_text("[limts]")
    done = cli("run", "--policy", tmp_path / "policy.toml", "--", sys.executable, "-c", "print('started')")
    assert (done.returncode, done.stdout) == (2, "")
    assert "limts" in done.stderr
