import re
import shlex
import textwrap
from pathlib import Path

from click.testing import CliRunner

from tests.support import ROOT
from tracer.cli import tracer as command


def test_the_guide_goes_from_red_to_green(pytester):
    """Follows docs/testing.md block by block."""
    pytester.syspathinsert()
    agent, shown, statuses = Path("agent.py"), "", []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.DOTALL):
        if language == "python" and not agent.exists():
            agent.write_text(block)
        elif language == "python":
            agent.write_text(re.sub(r"( +)# The fix .*\n", lambda m: textwrap.indent(block, m[1]), agent.read_text()))  # noqa: B023
        elif language == "text":
            written = "".join(path.read_text() for path in Path().glob("tests/*.py"))
            for line in block.splitlines():
                assert re.sub(r"\(run \w+", "", line) in re.sub(r"\(run \w+", "", shown + written)
        else:
            for words in map(shlex.split, block.splitlines()):
                if words[0] == "tracer":
                    shown += CliRunner().invoke(command, words[1:]).output
                else:
                    result = pytester.runpytest(*words[3:])
                    shown += result.stdout.str()
                    statuses.append(result.parseoutcomes())
    assert statuses == [{"failed": 1}, {"passed": 1}]
