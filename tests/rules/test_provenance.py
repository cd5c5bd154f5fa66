import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import Conversation, result
from tests.support.rules import tool
from tracer.analysis.provenance import Provenance, lexicon
from tracer.demo.scripted import use
from tracer.rules import Settings

ORDERS = json.dumps({"orders": [{"id": "ORD-48231", "total": 89.5}], "cards": {"pm_5530917": {"serial": 7700123}}})


def start(**params):
    return Conversation("I am CUS-1203.", settings=Settings(select=()), system="Depot DP-77.", **params).call(
        "list_orders", {}, ORDERS
    )


def origin_of(value, conversation):
    run = conversation.call("get", {"item": {"id": value}}, "ok").finish()
    (origin,) = Provenance.of(run).origins(run.calls[-1])
    return origin, run


@pytest.mark.parametrize(
    ("value", "kind", "source_path", "description"),
    [
        ("DP-77", "system", None, "from the system prompt, at character 6"),
        ("CUS-1203", "user", None, "from the user message before turn 1, at character 5"),
        ("ORD-48231", "result", "$.orders[0].id", "from the result of list_orders in turn 1, at $.orders[0].id"),
        ("pm_5530917", "result", "$.cards.pm_5530917", "from the result"),
        (7700123, "result", "$.cards.pm_5530917.serial", "from the result"),
        ("ord48231", "respelled", "$.orders[0].id", "respelled from ORD-48231 in the result"),
        ("ORD-00001", "example", None, "only from an example in the definition of get"),
        ("ORD-48281", "nowhere", None, "from nowhere; nearest: ORD-48231"),
    ],
)
def test_kinds(value, kind, source_path, description):
    origin, run = origin_of(value, start(tools=[tool("get", "Takes an ID such as ORD-00001.")]))
    assert (origin.kind, origin.path, origin.source_path) == (kind, "item.id", source_path)
    assert origin.describe().startswith(description)
    assert origin.invented == (kind in ("example", "nowhere"))
    if kind in ("user", "result", "respelled"):
        assert run.steps[origin.step].text[slice(*origin.span)] == origin.found


def test_the_nearest_value_says_where_it_differs():
    origin, run = origin_of("ORD-48281", start())
    (near,) = origin.nearest
    assert (near.value, near.step, near.differing) == ("ORD-48231", run.calls[0].result_step, (7,))


def test_a_later_result_is_no_source():
    run = start().call("get", {"id": "ZED-90001"}, "ok").call("list_more", {}, "ZED-90001 ZED-90002").finish()
    index = Provenance.of(run)
    (origin,) = index.origins(run.calls[1])
    assert (origin.kind, origin.nearest) == ("nowhere", ())
    assert index.origin("ZED-90001").kind == "result"


def test_compacted_away_unless_the_summary_keeps_it():
    conversation = start().call("get", {}, "ok")
    conversation.messages[2] = {"role": "user", "content": [result(conversation.messages[1]["content"][0], "[gone]")]}
    conversation.user("In short: the card is pm_5530917.")
    run = conversation.call("get", {"order_id": "ORD-48231", "card_id": "pm_5530917"}, "ok").finish()
    assert [origin.kind for origin in Provenance.of(run).origins(run.calls[-1])] == ["compacted", "user"]


def test_cannot_tell_after_an_image():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    origin, _ = origin_of("ORD-48281", start().user([image]))
    assert (origin.kind, origin.invented) == ("unknown", False)


def test_cannot_tell_in_a_thread_begun_before_the_recording():
    conversation = Conversation(thread={"type": "continue", "previous_message_id": "msg_unseen"})
    run = conversation.turn(use("get", id="ORD-48281")).finish(None)
    assert Provenance.of(run).origins(run.calls[0])[0].kind == "unknown"


def test_an_answers_ids_and_amounts():
    run = start().finish("Order ORD-48231 came to $89.50, not $8.95; ticket TCK-5512.")
    kinds = {origin.value: origin.kind for origin in Provenance.of(run).origins(run.turns[-1])}
    assert kinds == {"ORD-48231": "result", "$89.50": "result", "$8.95": "nowhere", "TCK-5512": "nowhere"}


def test_handed_out():
    conversation = start().call("get", {"id": "ORD-11111"}, "Error: no ORD-11111")
    run = conversation.call("get", {"id": "CUS-1203"}, "cus-1203").call("get", {}, "Found CUS-1203.").finish()
    index = Provenance.of(run)
    assert index.handed_out("ORD-48231") == run.calls[0].result
    assert index.handed_out("CUS-1203") == run.calls[3].result
    assert index.handed_out("CUS-1203", before=run.calls[3].index) is None
    assert [index.handed_out(value) for value in ("ORD-11111", "ORD-4823", "48231", "DP-77", "")] == [None] * 5


def test_an_old_value_and_its_typo_are_found_after_the_index_was_packed(monkeypatch):
    monkeypatch.setattr(lexicon, "_FRESH_WORDS", 500)
    conversation = start()
    for page in range(20):
        conversation.call("list", {"page": page}, " ".join(f"row{page}x{row}" for row in range(1000)))
    run = conversation.finish()
    index = Provenance.of(run)
    assert index.origin("ORD-48231").step == run.calls[0].result_step
    assert [near.value for near in index.origin("ORD-48321").nearest] == ["ORD-48231"]


@given(st.text(max_size=60), st.text("abcXYZ019-_.@ ", min_size=1, max_size=20), st.text(max_size=30))
def test_any_text_gives_an_origin_whose_span_is_right(before, value, after):
    run = Conversation(settings=Settings(select=())).call("list", {}, f"{before} , ID7{value}9 , {after}").finish()
    origin = Provenance.of(run).origin(f"ID7{value}9")
    assert run.steps[origin.step].text[slice(*origin.span)] == origin.found
    Provenance.of(run).origin(after).describe()
