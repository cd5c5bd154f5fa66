"""An agent in another network namespace, as in a container."""

import json
import subprocess
import sys

from tests.support import TRACER
from tests.support.namespace import in_own_network
from tests.support.network import QUESTION, answers, stored_runs, upstream
from tracer.demo.scripted import say

TOKEN = "0123456789abcdef"
AGENT = f"""
import json, urllib.error, urllib.request
def status(path, headers={{}}):
    request = urllib.request.Request("http://10.9.9.1:8787" + path, json.dumps({QUESTION}).encode(), headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(request)
        return response.read() and response.status
    except urllib.error.HTTPError as error:
        return error.code
path, header = "/v1/messages", {{"x-tracer-token": "{TOKEN}"}}
print([status(path), status("/_token/guess" + path), status("/_token/{TOKEN}" + path), status(path, header)])
"""


def across_a_cable():
    inside = 'echo; read go; ip address add 10.9.9.2/24 dev far; ip link set far up; exec "$@"'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        upstream(answers([say("One.")], [say("Two.")])) as model,
        subprocess.Popen(["unshare", "-n", "sh", "-ec", inside, "sh", sys.executable, "-c", AGENT], **pipes) as agent,
    ):
        agent.stdout.readline()
        cable = f"ip link add near type veth peer name far netns {agent.pid}"
        subprocess.run(["sh", "-ec", f"{cable}; ip address add 10.9.9.1/24 dev near; ip link set near up"], check=True)
        command = [*TRACER, "proxy", "--host", "0.0.0.0", "--token", TOKEN, "--upstream", model.url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
            try:
                assert "listening" in proxy.stderr.readline()
                assert json.loads(agent.communicate("go\n")[0]) == [403, 403, 200, 200]
            finally:
                proxy.terminate()
            assert TOKEN not in proxy.stderr.read()


def test_only_requests_with_the_token_get_in(db):
    in_own_network(across_a_cable, "ip", "link", "add", "type", "veth")
    assert [run.turns[0].text for run in stored_runs()] == ["One.", "Two."]
    assert TOKEN.encode() not in db.read_bytes()
