"""Recording the scenarios: real agents and a real SDK, in the proxy or the guarded loop, with a scripted model."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import anthropic
import httpx2

from tracer.api.recording import Recording
from tracer.demo.scenarios import GUARDED, SCENARIOS, Scenario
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
_TAGS = {"model": "scripted"}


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


def record_all(path: Path, scenarios: Iterable[Scenario] = SCENARIOS) -> list[str]:
    """Record scenarios into a database, and give the runs' ids."""
    recorder = Recorder(path, Labels(SOURCE, tags=_TAGS))
    recordings: list[Recording] = []

    def recording(name: str, **options: Any) -> Recording:
        recordings.append(Recording(name, _TAGS, path, source=SOURCE, **options))
        return recordings[-1]

    try:
        with scripted_model(script_for()) as model:
            mounts = Mounts.choose(model.url)
            with Server(recorded(mounts, recorder), mounts=mounts) as proxy:
                for scenario in scenarios:
                    if scenario in GUARDED:
                        with client_for(model.url) as client:
                            scenario.agent(client, recording=partial(recording, scenario.name))
                    else:
                        with client_for(proxy.url, scenario.name) as client:
                            scenario.agent(client)
    finally:
        recorder.close()
    for problem in recorder.problems.values():
        raise TracerError(problem)
    return [*(each.run.id for each in recordings), *recorder.run_ids]
