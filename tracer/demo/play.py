"""Recording the scenarios: the real agents and SDK, through the real proxy, against the scripted model."""

from collections.abc import Iterable
from pathlib import Path

import anthropic
import httpx2

from tracer.demo.scenarios import SCENARIOS, Scenario
from tracer.demo.scripted import Script, say, scripted_model
from tracer.errors import TracerError
from tracer.model import Json, blocks_of, text_of
from tracer.proxy.mounts import Mounts
from tracer.proxy.recording import recorded
from tracer.proxy.server import Server
from tracer.record.exchange import RUN_HEADER
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels

SOURCE = "demo"


def script_for(scenarios: Iterable[Scenario] = SCENARIOS) -> Script:
    """The scripted model's mind. Ids are numbered, so that recording a scenario again gives the same ones."""
    by_request = {scenario.request: scenario for scenario in scenarios}

    def script(body: Json) -> Json:
        scenario = by_request.get(text_of(blocks_of(body["messages"][0]["content"])))
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        if scenario is None or turn >= len(scenario.turns):
            return {"content": [say("I am a scripted model, and my script has no line for this.")]}
        stem = f"{scenario.name.removeprefix('demo-').replace('-', '_')}_{turn + 1}"
        content = [
            {**block, "id": f"toolu_{stem}_{place}"} if block["type"] == "tool_use" else block
            for place, block in enumerate(scenario.turns[turn])
        ]
        return {"id": f"msg_{stem}", "content": content}

    return script


def client_for(url: str, name: str | None = None) -> anthropic.Anthropic:
    """A client for a loopback server, which neither the user's keys nor their HTTP proxy have any part in."""
    return anthropic.Anthropic(
        base_url=url,
        api_key="scripted",
        default_headers={RUN_HEADER: name} if name else None,
        http_client=httpx2.Client(trust_env=False, verify=False),  # plain HTTP, so no certificates to load
    )


def record_all(path: Path) -> list[str]:
    """Record every scenario into a database, and give the runs' ids."""
    recorder = Recorder(path, Labels(SOURCE, tags={"model": "scripted"}))
    try:
        with scripted_model(script_for()) as model:
            mounts = Mounts.choose(model.url)
            with Server(recorded(mounts, recorder), mounts=mounts) as proxy:
                for scenario in SCENARIOS:
                    with client_for(proxy.url, scenario.name) as client:
                        scenario.agent(client)
    finally:
        recorder.close()
    for problem in recorder.problems.values():
        raise TracerError(problem)
    return list(recorder.run_ids)
