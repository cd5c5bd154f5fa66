import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracer
from tests.support import MODEL, Conversation, exchange, result
from tracer.demo.scripted import say, use
from tracer.formats.dialogue import Dialogue, reply_of
from tracer.model import Decision, Run
from tracer.record.recorder import Recorder
from tracer.record.tracker import Labels, Tracker
from tracer.store import Store
from tracer.store.writer import pack
from tracer.wire import request_body

AWKWARD = ["\x1a", "\x1atAAAA", "\\u001a", "\x00", "x\ud83dx", "é", "\n", "long " * 60, "\x1a" + "long " * 60]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=8), max_size=3).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts | st.just("input"), inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(texts, values, max_size=3)


def stored(run):
    store = Store(None)
    store.write([pack(run, "rules")])
    return store, store.load(run.id)


@given(st.lists(st.tuples(texts, objects, texts, values), min_size=1, max_size=3), texts, objects)
def test_any_json_comes_back_as_it_went_in(turns, system, schema):
    tools = [{"name": "tool", "description": system, "input_schema": schema}]
    talk = Conversation(tracker=Tracker(Labels("test"), None), system=system, tools=tools, novel=schema)
    for words, arguments, output, unknown in turns:
        call = {**use("tool"), "input": arguments}
        talk.turn(say(words), {"type": "novel", "value": unknown}, call).user([result(call, output)])
        talk.tracker.decide(Decision(call=call["id"], verdict="modify", evidence=[words], arguments=arguments))
    run = talk.finish()
    store, loaded = stored(run)

    assert list(loaded.steps) == list(run.steps)
    assert dict(loaded.responses) == dict(run.responses)
    assert [request_body(loaded, turn) for turn in loaded.turns] == talk.sent
    in_view = [json.loads(row[0]) for row in store.connection.execute("SELECT arguments FROM calls")]
    assert in_view == [arguments for _, arguments, _, _ in turns]


flags = st.sampled_from([{}, {"is_error": True}, {"is_error": False}, {"is_error": None}, {"is_error": 1}, {"new": 1}])
outputs = texts | st.lists(st.builds(say, texts), max_size=2) | st.none()


@given(st.lists(st.tuples(texts, outputs, flags), min_size=1, max_size=4))
def test_an_imported_message_comes_back_exactly_however_nearly_it_is_its_step(calls):
    dialogue = Dialogue(Run(id="r", name="test"))
    dialogue.hear({"role": "user", "content": "Go."})
    for call_id, output, flag in calls:
        dialogue.answer(reply_of([{**use("tool"), "id": call_id}], id=call_id))
        block = {"type": "tool_result", "tool_use_id": call_id, "content": output, **flag}
        dialogue.hear({"role": "user", "content": [block]})
    dialogue.answer(reply_of([say("Done.")]))
    run = dialogue.builder.finish()
    _, loaded = stored(run)

    assert list(loaded.steps) == list(run.steps)
    assert json.dumps(list(loaded.messages), sort_keys=True) == json.dumps(run.messages, sort_keys=True)


def test_a_decision_on_a_tool_whose_name_starts_with_the_mark_can_be_read():
    talk = Conversation().turn(call := use("\x1atool"))
    talk.tracker.decide(Decision(call=call["id"], verdict="deny"))
    store, loaded = stored(talk.user([result(call, "Denied.")]).finish())

    assert [(each.verdict, each.name) for each in loaded.decisions] == [("deny", "\ufffdtool")]
    assert store.connection.execute('SELECT rule, reason, "by" FROM decisions').fetchall() == [("", "", "client")]


@given(st.randoms(use_true_random=True))
def test_every_request_is_rebuilt_however_the_history_is_rewritten(pick):
    talk = Conversation()
    for number in range(8):
        talk.call("tool", {"n": number}, f"result {number}")
        older = range(len(talk.messages) - 2)
        edit = pick.choice(["none", "drop", "reword", "insert"])
        if edit == "drop" and len(older) > 2:
            del talk.messages[1:3]
        elif edit == "reword":
            talk.messages[0] = {"role": "user", "content": f"Help me, at {number}."}
        elif edit == "insert":
            talk.messages[1:1] = [{"role": "user", "content": f"note {number}"}] * 2
    _, run = stored(talk.finish())

    assert (run.turn_count, run.call_count) == (9, 8)
    assert [request_body(run, turn) for turn in run.turns] == talk.sent


def test_stored_and_in_memory_steps_answer_alike():
    talk = Conversation().call("a", {}, "fine").call("b", {}, "no", is_error=True).call("c", {}, "fine")
    run = talk.finish()
    _, loaded = stored(run)

    assert loaded.steps.rows(0, 99) == run.steps.rows(0, 99)
    assert loaded.steps[-1] == run.steps[-1]
    assert [call.result.text for call in loaded.calls] == ["fine", "no", "fine"]
    for start in range(len(run.steps)):
        for direction in (1, -1):
            for wanted in ({"kinds": ["turn"]}, {"failed": True}, {"turn": 2, "kinds": ["call", "result"]}):
                assert loaded.steps.seek(start, direction, **wanted) == run.steps.seek(start, direction, **wanted)


def _moving_cache_marker(messages):
    *older, last = messages
    return [
        *older,
        {**last, "content": [{**block, "cache_control": {"type": "ephemeral"}} for block in last["content"]]},
    ]


def _changing_first_message(messages):
    return [{"role": "user", "content": f"It is {len(messages)} o'clock."}, *messages[1:]]


@pytest.mark.parametrize("rewrite", [list, _moving_cache_marker, _changing_first_message])
@pytest.mark.parametrize(("words", "argument", "output"), [(20, 20, 1000), (5000, 20, 20), (20, 5000, 20)])
def test_the_database_grows_with_distinct_content(db, rewrite, words, argument, output):
    pick = random.Random(1)

    def noise(size):
        return pick.randbytes(size).hex()

    params = {"model": MODEL, "max_tokens": 9, "stream": True, "system": noise(2000)}
    messages, sent = [{"role": "user", "content": [say("Go.")]}], []
    recorder = Recorder(db, Labels("test"))
    for turn in range(200):
        content = [say(noise(words)), use("tool", data=noise(argument))]
        sent.append({**params, "messages": rewrite(messages)})
        recorder.submit(exchange(sent[-1], content))
        messages += [
            {"role": "assistant", "content": content},
            {"role": "user", "content": [result(content[1], noise(output))]},
        ]
        if turn % 20 == 0:
            assert recorder.flush(60)
    recorder.close()

    distinct = 4000 + 200 * 2 * (words + argument + output)
    assert sum(file.stat().st_size for file in db.parent.glob("tracer.db*")) <= 2 * distinct + 1_000_000
    run = tracer.load("last")
    assert run.turn_count == 200
    for number in (0, 1, 57, 199):
        assert request_body(run, run.turns[number]) == sent[number]
