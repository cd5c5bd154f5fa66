"""A small agent in each style that the SDKs offer, and a scripted model to record it against."""

import json

import anthropic
import httpx2
import openai

from tracer.demo.scripted import answer_to, say
from tracer.record.clients import Watcher
from tracer.record.tracker import Labels, Tracker
from tracer.replay.fixture import Replay
from tracer.rules import Settings
from tracer.wire import ANTHROPIC, Answer, api_for

MODEL = "claude-sonnet-4-5"


def call(call_id, tool, **arguments):
    return {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}


def add(a: int, b: int) -> str:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return str(a + b)


SUMS = [
    [say("Both at once."), call("t1", "add", a=1, b=2), call("t2", "add", a=3, b=4)],
    [call("t3", "add", a=3, b=7)],
    [say("It is 10.")],
]


def scripted(turns):
    """A transport that gives the next turn in any API's format. A turn may also be a response, or an exception."""
    turns = enumerate(turns)

    def handle(request):
        (number, turn), body = next(turns), json.loads(request.content)
        if isinstance(turn, Exception):
            raise turn
        if isinstance(turn, httpx2.Response):
            return turn
        api, document = api_for("POST", request.url.path), answer_to(body, {"id": f"msg_{number}", "content": turn})
        if api is not ANTHROPIC:
            document = api.write_reply(ANTHROPIC.read_reply(document))
        response = api.write_response(Answer(document), stream=bool(body.get("stream")))
        return httpx2.Response(200, headers=response.headers, stream=httpx2.ByteStream(response.body))

    return httpx2.MockTransport(handle)


def record(agent, turns, sdk=anthropic.Anthropic, **options):
    """The runs that an agent makes against a script."""
    tracker = Tracker(Labels("test", "sums"), Settings())
    watcher = Watcher(tracker.take)
    quick = type("Client", (sdk,), {"_calculate_retry_timeout": lambda *_: 0})
    agent(watcher.wrap(quick(http_client=httpx2.Client(transport=scripted(turns)), **options)))
    watcher.close()
    return tracker.finish_all()


def verdict(runs, agent, **options):
    """Why a replay fails, as the plugin would say it; `None` if it passes."""
    replay = Replay()
    try:
        agent(replay.client(runs, **options))
    except (anthropic.BadRequestError, openai.BadRequestError):
        assert replay.departure
    finally:
        replay.close()
    try:
        replay.finish()
    except AssertionError as failure:
        return str(failure)
    return None


def run_tools(blocks, tools):
    by_name = {tool.__name__: tool for tool in tools}
    results = []
    for block in blocks:
        if block.type == "tool_use":
            try:
                outcome = {"content": by_name[block.name](**block.input)}
            except Exception as error:
                outcome = {"content": f"Error: {error}", "is_error": True}
            results.append({"type": "tool_result", "tool_use_id": block.id, **outcome})
    return results


def params(tools=(add,), **more):
    definitions = [anthropic.beta_tool(tool).to_dict() for tool in tools]
    return {"model": MODEL, "max_tokens": 100, "system": "Be brief.", "tools": definitions, **more}


def loop(client, question="Sum 1 to 4.", *, tools=(add,), stream=False, harness=run_tools, **more):
    """`harness` gives the results for an answer's blocks, or nothing to end the run."""
    messages = [{"role": "user", "content": question}]
    while True:
        if stream:
            with client.messages.stream(messages=messages, **params(tools, **more)) as events:
                answer = events.get_final_message()
        else:
            answer = client.messages.create(messages=messages, **params(tools, **more))
        if answer.stop_reason != "tool_use" or not (results := harness(answer.content, tools)):
            return answer
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]


def runner(client, *, tools=None, **more):
    tools = tools or [anthropic.beta_tool(add)]
    messages = [{"role": "user", "content": "Sum 1 to 4."}]
    return client.beta.messages.tool_runner(messages=messages, **{**params(**more), "tools": tools}).until_done()


def chat(client, *, stream=False, system="Be brief."):
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Sum 1 to 4."}]
    while True:
        if stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools, stream=True):
                state.handle_chunk(chunk)
            answer = state.get_final_completion()
        else:
            answer = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
        message = answer.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for each in message.tool_calls:
            result = add(**json.loads(each.function.arguments))
            messages.append({"role": "tool", "tool_call_id": each.id, "content": result})


def responses(client, *, held=False, stream=False, conversation=None):
    fields = {"model": "gpt-4o", "instructions": "Be brief.", "tools": [{"type": "function", "name": "add"}]}
    fields |= {"conversation": conversation} if conversation else {}
    items = [{"role": "user", "content": "Sum 1 to 4."}]
    while True:
        answer = client.responses.create(input=items, stream=stream, **fields)
        answer = list(answer)[-1].response if stream else answer
        results = [
            {"type": "function_call_output", "call_id": item.call_id, "output": add(**json.loads(item.arguments))}
            for item in answer.output
            if item.type == "function_call"
        ]
        if not results:
            return answer.output_text
        fields |= {"previous_response_id": answer.id} if held else {}
        items = results if held or conversation else [*items, *answer.output, *results]
