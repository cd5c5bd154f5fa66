"""Agents that know nothing of us, through `tracer run`. The model is scripted to invent an order id."""

import sys

import pytest

from tests.support import cli
from tests.support.network import answers, stored_runs, upstream
from tracer.demo.scripted import say, use

SHOP = '''
import json, sys
QUESTION = "Refund the last order of ada@example.com."

def find_orders(email: str) -> str:
    """List a customer's orders."""
    return json.dumps([{"order_id": "ORD-48213", "total": 20}])

def refund(order_id: str) -> str:
    """Refund an order."""
    return json.dumps({"error": "no such order"})

def carry_out(name, arguments):
    return globals()[name](**json.loads(arguments))

TOOLS = [{"name": name, "parameters": {"type": "object"}} for name in ("find_orders", "refund")]
'''
CHAT = """
import openai
client, messages = openai.OpenAI(), [{"role": "system", "content": "Help."}, {"role": "user", "content": QUESTION}]
tools = [{"type": "function", "function": {**tool, "strict": True}} for tool in TOOLS]
while True:
    with client.chat.completions.stream(model="gpt-4o", messages=messages, tools=tools) as stream:
        message = stream.get_final_completion().choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    for call in message.tool_calls:
        output = carry_out(call.function.name, call.function.arguments)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
print(message.content)
"""
RESPONSES = """
import openai
client, news, previous = openai.OpenAI(), QUESTION, openai.omit
tools = [{"type": "function", **tool} for tool in TOOLS]
while news:
    response = client.responses.create(model="gpt-4o", input=news, tools=tools, previous_response_id=previous)
    previous, news = response.id, [
        {"type": "function_call_output", "call_id": item.call_id, "output": carry_out(item.name, item.arguments)}
        for item in response.output if item.type == "function_call"
    ]
print(response.output_text)
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
async def watch(context, events):
    async for _ in events:
        pass
agent = Agent("{}", instructions="Help.", tools=[find_orders, refund])
print(agent.run_sync(QUESTION, event_stream_handler=watch).output)
"""
AGENTS = {
    "openai chat": CHAT,
    "openai responses": RESPONSES,
    **{f"pydantic-ai {model}": PYDANTIC_AI.format(model) for model in ("openai-responses:gpt-4o", "anthropic:claude")},
}


@pytest.mark.parametrize("agent", AGENTS)
def test_the_planted_fault_is_found(agent):
    script = answers(
        [say("Looking."), use("find_orders", email="ada@example.com")],
        [use("refund", order_id="ORD-48231")],
        [say("That did not work.")],
    )
    with upstream(script) as model:
        upstreams = ("--upstream", model.url, "--openai-upstream", f"{model.url}/v1")
        done = cli("run", *upstreams, "--", sys.executable, "-c", SHOP + AGENTS[agent])
    assert (done.returncode, done.stdout) == (0, "That did not work.\n"), done.stderr
    [run] = stored_runs()
    assert (run.status, run.turn_count, run.usage.input_tokens, run.usage.output_tokens) == ("complete", 3, 30, 15)
    assert [(call.name, "no such" in call.result.text) for call in run.calls] == [("find_orders", 0), ("refund", 1)]
    assert [(f.rule, f.value, f.turn) for f in run.findings if f.is_fault] == [("invented-id", "ORD-48231", 2)]
    assert "turn 2  invented-id" in done.stderr
