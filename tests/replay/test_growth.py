"""The shortcuts for a request that goes on from the last one change no outcome."""

import anthropic
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.replay.support import SUMS, add, record, runner, verdict
from tracer.jsonio import encode
from tracer.record.exchange import Exchange
from tracer.record.reading import Reader
from tracer.replay.growth import GrowthReader

MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "system"]), "content": st.sampled_from(["a", '"}]', "é"])}
)
CHANGES = st.tuples(st.lists(MESSAGES, max_size=2), st.sampled_from([None, None, "tools", "stop", "edit"]))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(["anthropic", "openai-chat"]), st.lists(CHANGES, max_size=6))
def test_it_agrees_with_the_plain_reader(api, changes):
    quick, body = GrowthReader(), {"model": "m", "messages": [], "stop": ["x"]}
    for added, other in changes:
        body["messages"] += added
        if other == "edit":
            body["messages"][:1] = [{"role": "user", "content": "b"}]
        elif other:
            body[other] = [*body.get(other, ()), {"name": "t"}]
        exchange = Exchange(api, "", {}, encode(body))
        seen = [
            (asked.params.raw, asked.meaning, [(each.raw, each.blocks) for each in asked.messages])
            for asked in (quick.request(exchange), Reader().request(exchange))
        ]
        assert seen[0] == seen[1]


def test_a_thread_is_judged_as_strictly_after_exact_requests(replay):
    runs, wrong = record(runner, SUMS), anthropic.beta_tool(add)
    wrong.call = lambda given: "11" if given["b"] == 7 else add(**given)
    assert "turn 3 departs" in verdict(runs, lambda client: runner(client, tools=[wrong]))
    client = replay.client(runs)
    replay.inject(529, turn=3)
    runner(client, tools=[replay.tool(anthropic.beta_tool(add))])
    assert [len(turn.attempts) for turn in replay.run.turns] == [0, 0, 1]
    assert [call.result.text for call in replay.run.calls] == ["3", "7", "10"]
