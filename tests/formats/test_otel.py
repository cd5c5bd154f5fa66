import json

import pytest

from tests.formats import samples
from tests.formats.samples import CALLS, STORY, flat, load, span, spans, story
from tests.support import MODEL
from tracer.errors import TracerError
from tracer.model import Attempt, Notice
from tracer.rules import Settings, check

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL}


def parts(message):
    if message["role"] == "tool":
        said = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    elif calls := message.get("tool_calls"):
        said = [{"type": "tool_call", "id": call["id"], **call["function"]} for call in calls]
    else:
        said = [{"type": "text", "content": message["content"]}]
    return {"role": message["role"], "parts": said}


def as_genai(asked, answer):
    texts = {"input": json.dumps(list(map(parts, asked))), "output": json.dumps([parts(answer)])}
    return {**CHAT, **{f"gen_ai.{side}.messages": text for side, text in texts.items()}}


def as_indexed(asked, answer):
    return {"llm.request.type": "chat", **flat("gen_ai", {"prompt": asked, "completion": [answer]})}


def as_events(asked, answer):
    events = [
        {"event.name": f"gen_ai.{each['role']}.message", "id": each.get("tool_call_id"), **each} for each in asked
    ]
    return {**CHAT, "events": json.dumps([*events, {"event.name": "gen_ai.choice", "message": answer}])}


def without_ids(asked, answer):
    return {name: value for name, value in as_indexed(asked, answer).items() if not name.endswith("id")}


def nested(asked, answer):
    wrapped = [[{"message": each} for each in side] for side in (asked, [answer])]
    return {
        "openinference": {"span": {"kind": "LLM"}},
        "llm": {"input_messages": wrapped[0], "output_messages": wrapped[1]},
    }


def as_vercel(asked, answer):
    def content(message):
        if message["role"] == "tool":
            return [{"type": "tool-result", "toolCallId": message["tool_call_id"], "result": message["content"]}]
        return message["content"] or [{"type": "tool-call", **call} for call in calls(message)]

    def calls(message):
        listed = [(call["id"], call["function"]) for call in message.get("tool_calls", ())]
        return [{"toolCallId": key, "toolName": each["name"], "args": each["arguments"]} for key, each in listed]

    return {
        "ai.operationId": "ai.generateText.doGenerate",
        "gen_ai.request.model": MODEL,
        "gen_ai.usage.output_tokens": 5,
        "ai.prompt.messages": json.dumps([{"role": each["role"], "content": content(each)} for each in asked]),
        "ai.response.text": answer["content"],
        "ai.response.toolCalls": json.dumps(calls(answer)),
    }


def as_adk(asked, answer):
    def content(message):
        if message["role"] == "tool":
            said = [{"function_response": {"id": message["tool_call_id"], "response": message["content"]}}]
        else:
            said = [{"function_call": {"id": call["id"], **call["function"]}} for call in message.get("tool_calls", ())]
        role = "model" if message["role"] == "assistant" else "user"
        return {"role": role, "parts": said or [{"text": message["content"]}]}

    request = {"config": {"system_instruction": asked[0]["content"]}, "contents": list(map(content, asked[1:]))}
    return {
        "gen_ai.request.model": MODEL,
        "gen_ai.usage.output_tokens": 5,
        "gcp.vertex.agent.llm_request": json.dumps(request),
        "gcp.vertex.agent.llm_response": json.dumps({"content": content(answer)}),
    }


@pytest.mark.parametrize("dialect", [as_vercel, as_adk, as_genai, as_indexed, as_events, without_ids, nested])
def test_dialects(dialect, tmp_path):
    (run,) = load(tmp_path, spans(dialect)[::-1])
    assert (story(run), run.steps[0].system, run.of_type(Notice)) == (STORY, "Be brief.", [])


def test_the_console_exporters_shape(tmp_path):
    printed = [
        {
            "name": "chat",
            "context": {"trace_id": "0x" + each["trace_id"], "span_id": "0x" + each["span_id"]},
            "parent_id": None,
            "start_time": f"2026-03-01T10:00:0{place}.000000Z",
            "end_time": f"2026-03-01T10:00:0{place}.250000Z",
            "attributes": each["attributes"],
            "resource": {"attributes": {"service.name": "shop"}},
        }
        for place, each in enumerate(spans())
    ]
    (run,) = load(tmp_path, "\n".join(json.dumps(each, indent=4) for each in printed))
    assert (story(run), run.name, run.turns[0].duration_ms) == (STORY, "shop", 250)


def test_a_conversation_over_several_traces_is_one_run_and_equal_ones_stay_apart(tmp_path):
    spread = [{**each, "trace_id": f"{place + 1:032x}"} for place, each in enumerate(spans())]
    assert [run.turn_count for run in load(tmp_path, spread)] == [3]
    twins = [each for first in spans() for each in (first, {**first, "trace_id": "cd" * 16})]
    assert [story(run) for run in load(tmp_path, twins)] == [STORY, STORY]


def test_nested_spans_count_once_and_a_failed_one_is_an_attempt(tmp_path):
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 5}
    first, *rest = spans(as_genai)
    failed = span(1, as_genai(samples.chat_messages()[:2], {"role": "assistant", "content": ""}))
    failed["status"] = {"code": "ERROR", "message": "overloaded"}
    inner = span(3, {**CHAT, **usage, "gen_ai.usage.cache_read.input_tokens": 60}, parent=2)
    (run,) = load(tmp_path, [failed, first, inner, *rest])
    assert (story(run), run.turn_count, run.turns[0].usage.input_tokens) == (STORY, 3, 40)
    assert [attempt.error for attempt in run.of_type(Attempt)] == ["overloaded"]


def test_a_trace_without_content_has_calls_and_no_false_alarms(tmp_path):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
    (run,) = load(tmp_path, [span(number, CHAT if number % 2 else tool) for number in range(1, 12)])
    assert (run.turn_count, run.call_count, run.status) == (6, 5, "complete")
    assert {notice.reason for notice in run.of_type(Notice)} == {"unseen"}
    assert [finding for finding in check(run, Settings()) if finding.is_fault] == []


def test_messages_logged_in_outline_count_as_not_recorded(tmp_path):
    def outline(asked, answer):
        def bare(message):
            said = parts(message)
            return {
                **said,
                "parts": [{k: part[k] for k in ("type", "id", "name") if k in part} for part in said["parts"]],
            }

        return {**CHAT, "gen_ai.input.messages": list(map(bare, asked)), "gen_ai.output.messages": [bare(answer)]}

    (run,) = load(tmp_path, spans(outline))
    assert [list(call.arguments) for call in run.calls] == [["[not recorded]"]] * 2
    assert [notice.reason for notice in run.of_type(Notice)] == ["unseen"]


def test_an_agent_within_a_tool_is_a_child_run(tmp_path):
    tool = span(5, {"openinference.span.kind": "TOOL", "tool.name": CALLS[1][1]}, status={"code": "ERROR"})
    helper = span(9, as_genai([{"role": "user", "content": "Check it."}], {"role": "assistant", "content": "No."}), 5)
    parent, child = load(tmp_path, [*spans(), tool, helper])
    assert (child.parent, child.parent_call, parent.calls[1].result.failed) == (parent.id, "c2", True)


def test_spans_in_a_ring_are_refused(tmp_path):
    with pytest.raises(TracerError, match="their own ancestors"):
        load(tmp_path, [span(1, CHAT, parent=2), span(2, CHAT, parent=1)])


def test_a_failed_tool_that_names_the_model_is_no_failed_model_call(tmp_path):
    """As in Claude Code's own spans, which also have their own names for usage."""
    common = {"gen_ai.request.model": MODEL}
    used = {"input_tokens": 900, "output_tokens": 5, "cache_read_tokens": 60, "cache_creation_tokens": 7}
    asked, tool = {**common, **used, "gen_ai.response.id": "r1"}, {**common, "gen_ai.tool.call.id": "c1"}
    failed = {"status": {"code": "ERROR", "message": "Shell command failed"}}
    (run,) = load(tmp_path, [span(1, asked), span(2, {**tool, "tool_name": "Bash"}), span(3, tool, 2, **failed)])
    assert (run.turn_count, [call.name for call in run.calls], run.of_type(Attempt)) == (1, ["Bash"], [])
    assert (run.usage.input_tokens, run.usage.cache_read_tokens, run.usage.cache_write_tokens) == (900, 60, 7)


def test_an_agent_with_no_model_spans_keeps_its_calls_and_usage(tmp_path):
    said = {"input.value": samples.QUESTION, "output.value": samples.ANSWER}
    used = {"llm.token_count.prompt": 130, "llm.token_count.completion": 85}
    tools = [
        {"openinference.span.kind": "TOOL", "tool.name": name, "input.value": json.dumps(given), "output.value": output}
        for _, name, given, output in CALLS
    ]
    agent = span(1, {"openinference.span.kind": "AGENT", **said, **used})
    (run,) = load(tmp_path, [agent, *(span(number, tool, 1) for number, tool in enumerate(tools, 2))])
    assert (story(run), run.status, run.usage.input_tokens, run.usage.output_tokens) == (STORY, "complete", 130, 85)
    assert [call.turn for call in run.calls] == [1, 2]
    assert "inferred" in run.of_type(Notice)[0].text


def test_a_last_call_gets_its_result_from_a_span_with_another_id(tmp_path):
    tool = {"gen_ai.tool.name": CALLS[0][1], "gen_ai.tool.call.id": "own-7", "gen_ai.tool.call.result": "Found."}
    (run,) = load(tmp_path, [spans()[0], span(3, tool)])
    assert (run.calls[0].result.text, run.status) == ("Found.", "complete")


def test_a_handoff_does_not_leave_the_first_agent_incomplete(tmp_path):
    agents = [span(number, {"openinference.span.kind": "AGENT", "agent.name": f"a{number}"}) for number in (8, 9)]
    calls = [{**each, "parent_span_id": agents[place > 0]["span_id"]} for place, each in enumerate(spans())]
    assert [(run.name, run.call_count, run.status) for run in load(tmp_path, agents + calls)] == [
        ("a8", 1, "complete"),
        ("a9", 1, "complete"),
    ]


def test_content_in_log_records_of_the_same_file(tmp_path):
    records = [
        {"traceId": each["trace_id"], "spanId": each["span_id"], "eventName": event.pop("event.name")}
        | {"body": {"stringValue": json.dumps(event)}}
        for each in spans(as_events)
        for event in json.loads(each["attributes"]["events"])
    ]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    (run,) = load(tmp_path, samples.lines([logs, spans(lambda asked, answer: CHAT)]))
    assert (story(run), run.of_type(Notice)) == (STORY, [])


def test_a_sub_agents_tools_within_a_tool_are_its_calls(tmp_path):
    outer, inner = ({"gen_ai.tool.name": name, "gen_ai.tool.call.id": name} for name in ("delegate", "search"))
    runs = load(tmp_path, [span(1, CHAT), span(2, outer), span(3, CHAT, 2), span(4, inner, 2), span(5, inner, 4)])
    assert [[call.name for call in run.calls] for run in runs] == [["delegate"], ["search"]]


@pytest.mark.parametrize(
    "hidden",
    [
        flat("llm.input_messages.0.message", {"role": "user", "content": "__REDACTED__"}),
        {"events": json.dumps([{"event.name": "gen_ai.user.message", "content": "<elided>"}])},
    ],
)
def test_an_id_from_a_withheld_prompt_is_not_invented(hidden, tmp_path):
    tool = {"gen_ai.tool.name": "refund", "gen_ai.tool.call.arguments": '{"order_id": "ORD-48213"}'}
    (run,) = load(tmp_path, [span(1, {**CHAT, **hidden}), span(2, {**tool, "gen_ai.tool.call.result": "Done."})])
    assert (run.call_count, [finding.rule for finding in check(run, Settings()) if finding.is_fault]) == (1, [])
