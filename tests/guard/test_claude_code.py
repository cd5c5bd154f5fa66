"""The real Claude Code behind a policy. It runs only where the one network is loopback."""

import subprocess

from tests.proxy.test_claude_code import CLAUDE, home
from tests.support import TRACER
from tests.support.namespace import in_own_network
from tests.support.network import answers, stored_runs, upstream
from tracer.demo.scripted import say, use


def reading_then_deleting():
    (home() / "a.txt").write_text("Keep me.")
    (home() / "policy.toml").write_text('[tools.Read]\ntier = "read"\npaths = { file_path = "." }\n')
    turns = [use("Read", file_path=str(home() / "a.txt"))], [say("Deleting it."), use("Bash", command="rm a.txt")]
    with upstream(answers(*turns, [say("Done.")])) as model:
        environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home()),
            "TMPDIR": str(home()),
            "ANTHROPIC_API_KEY": "dummy",
        }
        environment |= {"TRACER_DB": str(home() / "tracer.db"), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        command = [*TRACER, "run", "--upstream", model.url, "--policy", "policy.toml", "--"]
        command += [CLAUDE, "-p", "Tidy up.", "--allowedTools", "Read,Bash"]
        done = subprocess.run(
            command,
            env=environment,
            cwd=home(),
            input="",
            capture_output=True,
            text=True,
            start_new_session=True,
            timeout=200,
        )
    assert "Bash was stopped by the rule tier" in done.stdout, done
    assert len(model.seen) == 2


def test_a_denied_command_does_not_run_and_its_retry_stays_here():
    in_own_network(reading_then_deleting)
    [run] = stored_runs()
    assert (home() / "a.txt").exists()
    assert [(each.name, each.verdict) for each in run.decisions] == [
        ("Read", "allow"),
        ("Bash", "ask"),
        ("Bash", "deny"),
    ]
