"""`tracer run` and `tracer proxy`, as processes."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import TRACER, cli
from tests.support.network import PATIENCE, QUESTION, answers, post, stored_runs, upstream
from tracer.demo.scripted import say, use

ASKING = f"""
import json, os, urllib.request
request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps({QUESTION}).encode())
print(json.load(urllib.request.urlopen(request))["content"][0]["text"])
"""
PYTHON = ("--", sys.executable, "-c")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(monkeypatch):
    with upstream(lambda visit: visit.answer(say("Hello."))) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        yield server


@contextmanager
def running(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*TRACER, *arguments], text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_run_records_and_says_how_to_look(model, tmp_path):
    db = tmp_path / "my runs.db"
    done = cli("run", "--name", "greeting", "--tag", "env=ci", "--db", db, *PYTHON, ASKING)
    assert (done.returncode, done.stdout) == (0, "Hello.\n")
    assert "greeting  (complete, 1 turn, 0 calls, 0 faults)" in done.stderr
    run_id = re.search(rf"tracer view (\w+) --db '{db}'", done.stderr)[1]
    assert "env=ci" in cli("show", run_id, "--db", db).stdout


def test_streams_arguments_and_status_are_the_program_s():
    done = cli("run", "sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--help", input="typed")
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (7, "typed", "--help")
    assert "no request reached the proxy" in done.stderr


def test_a_program_ended_by_a_signal_ends_tracer_the_same_way():
    assert cli("run", "--", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program_which_can_still_ask_the_model(model, number):
    program = (
        f"import signal; signal.pthread_sigmask(0, [{number}]); {'exec(ASK); '}signal.sigwait([{number}]); exec(ASK)"
    )
    with running("run", "--", sys.executable, "-u", "-c", f"ASK = {ASKING!r}; {program}") as process:
        assert process.stdout.readline() == "Hello.\n"
        process.send_signal(number)
        assert process.wait(PATIENCE) == 0
    assert len(stored_runs()) == 2


def test_ctrl_c_at_a_terminal_reaches_the_program_once(model):
    program = f"""
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
exec({ASKING!r})
signal.sigwait([signal.SIGINT])
exec({ASKING!r})
sys.exit(len(signal.sigpending()) + 10 * sys.stdin.isatty())
"""
    keyboard, terminal = pty.openpty()
    command = [*TRACER, "run", *PYTHON, program]
    with (
        subprocess.Popen(command, preexec_fn=lambda: os.login_tty(terminal)) as process,
        open(keyboard, "r+b", 0) as tty,
    ):
        assert tty.readline() == b"Hello.\r\n"
        tty.write(b"\x03")
        assert process.wait(PATIENCE) == 10
    os.close(terminal)


@pytest.mark.parametrize("trouble", ["corrupt database", "no such folder", "bad settings", "bad variable"])
def test_trouble_with_recording_is_not_the_program_s(model, trouble, db, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    if trouble == "bad settings":
        (tmp_path / "pyproject.toml").write_text('[tool.tracer]\nignore = ["no-such-rule"]')
    elif trouble == "bad variable":
        monkeypatch.setenv("OPENAI_BASE_URL", "changeme")
    else:
        db.write_text("not a database" * 99)
        monkeypatch.setenv("TRACER_DB", str(db if trouble == "corrupt database" else db / "below" / "a.db"))
    done = cli("run", *PYTHON, ASKING)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (0, "Hello.\n", False)
    assert "recorded 1 run" in done.stderr.partition("\n")[2]


def test_an_http_proxy_in_the_environment_is_kept_out_of_the_way(model, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    assert cli("run", *PYTHON, ASKING).stdout == "Hello.\n"


@pytest.mark.parametrize("where", [".env", "OPENAI_API_BASE"])
def test_a_base_url_set_elsewhere_is_not_overridden(where, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    if where == ".env":
        (tmp_path / ".env").write_text("\ufeffexport OPENAI_BASE_URL='http://127.0.0.1:1'\r\n")
    else:
        monkeypatch.setenv(where, "http://127.0.0.1:1")
    done = cli("run", "--", "sh", "-c", "echo ${OPENAI_BASE_URL-unset}")
    assert (done.stdout, f"{where} names a base URL of its own" in done.stderr) == ("unset\n", True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--", "no-such-program"], "Cannot run no-such-program"),
        (["run", "--upstream", "nonsense", "--", "echo", "ran"], "--upstream must be a URL"),
        (["run", "--policy", "missing.toml", "--", "echo", "ran"], "missing.toml"),
        (["proxy", "--host", "0.0.0.0"], "needs --token"),
    ],
)
def test_bad_usage_starts_nothing(arguments, cause):
    done = cli(*arguments, timeout=PATIENCE)
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


def test_a_policy_keeps_a_call_from_the_program(tmp_path):
    (tmp_path / "policy.toml").write_text('[tiers]\nirreversible = "deny"\n[tools.wipe]\ntier = "irreversible"')
    with upstream(answers([use("wipe")])) as model:
        done = cli("run", "--policy", "policy.toml", "--upstream", model.url, *PYTHON, ASKING, start_new_session=True)
    assert (done.returncode, "HTTP Error 403" in done.stderr) == (1, True)
    assert [decision.verdict for decision in stored_runs()[0].decisions] == ["deny"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_proxy_writes_everything_out_when_it_is_stopped(model, number):
    with running("proxy", "--port", "0") as process:
        url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
        assert post(url)[0] == 200
        process.send_signal(number)
        assert process.wait(PATIENCE) == 0
        assert f"export OPENAI_BASE_URL={url}/openai" in process.stderr.read()
    assert [run.status for run in stored_runs()] == ["complete"]


def test_proxy_refuses_a_taken_port_and_itself_as_the_upstream(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Cannot listen" in cli("proxy", "--port", port, timeout=PATIENCE).stderr
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://localhost:{port}/openai")
    done = cli("proxy", "--port", port, timeout=PATIENCE)
    assert (done.returncode, "this very proxy" in done.stderr) == (2, True)
