import json

import pytest

from tests.support import Conversation, result
from tests.support.rules import bulk, tool, usage
from tracer.analysis.ledger import PARTS, ledger, ledger_text
from tracer.demo.scripted import say, use
from tracer.formats import read_runs


def answered(talk, text, reported):
    call = use("read")
    return talk.turn(call, usage=reported).user([result(call, text)])


def test_the_parts_add_up_to_the_reported_usage():
    talk = Conversation(system=bulk(1000), tools=[tool("read", bulk(500))])
    run = talk.call("read", {}, bulk(3000)).call("read", {}, bulk(100)).finish()
    turns = ledger(run).turns
    for entry, turn in zip(turns, run.turns, strict=True):
        assert sum(getattr(entry, part) for part in PARTS) == entry.total == turn.usage.prompt_tokens
    last = turns[-1]
    assert (last.system, last.tools, last.results) == pytest.approx((1000, 520, 3100), rel=0.06)
    assert (last.window, last.estimated, last.biggest_step) == (200_000, False, run.calls[0].result_step)
    assert last.running_cost_usd == pytest.approx(run.usage.cost_usd)


def test_a_cached_result_is_paid_for_once_and_then_cheaply():
    talk = answered(Conversation(), bulk(100_000), usage(2))
    answered(talk, "", usage(0, written=100_000))
    entry = ledger(talk.turn(say("Done."), usage=usage(0, read=100_000)).finish(None)).results[0]
    assert (entry.turns_carried, entry.carried_tokens) == (2, pytest.approx(200_000, rel=0.001))
    assert entry.cost_usd == pytest.approx(0.375 + 0.03, rel=0.001)


def test_a_result_that_the_client_drops_stops_costing():
    talk = Conversation().call("read", {}, bulk(5000)).call("read", {}, "b").call("read", {}, "c")
    del talk.messages[1:3]
    book = ledger(talk.finish())
    assert book.results[0].turns_carried == 2 and book.turns[-1].results < 100


def test_what_the_server_clears_or_compacts_leaves_the_context():
    edits = {"applied_edits": [{"cleared_input_tokens": 5000}]}
    talk = Conversation().call("read", {}, bulk(5000)).call("read", {}, bulk(900, "b"))
    talk.turn({"type": "compaction", "content": "So far."}, context_management=edits).user("Go on.")
    assert [entry.turns_carried for entry in ledger(talk.finish()).results] == [1, 1]


def test_usage_that_the_recording_cannot_explain_is_not_blamed_on_results():
    thread = {"type": "continue", "previous_message_id": "msg_0"}
    talk = Conversation([result({"id": "toolu_0"}, bulk(100))], thread=thread).turn(say("Done."), usage=usage(9000))
    (entry,) = ledger(talk.finish(None)).turns
    assert (entry.results, entry.unseen) == (101, 8899)


def test_without_usage_all_is_an_estimate_and_cost_is_unknown(tmp_path):
    path = tmp_path / "talk.json"
    talk = Conversation().call("read\x1b[2J", {}, bulk(500)).turn(say("Done."))
    path.write_text(json.dumps(talk.messages))
    book = ledger(next(iter(read_runs(path))))
    assert [(entry.estimated, entry.cost_usd, entry.window) for entry in book.turns] == [(True, None, None)] * 2
    assert json.loads(json.dumps(book.json()))["results"][0]["cost_usd"] is None
    text = ledger_text(book)
    assert "~501" in text and "unknown" in text and "$" not in text and "\x1b" not in text


def test_the_text_names_a_cache_break():
    talk = Conversation(system="At noon.").turn(say("Hi."), usage=usage(written=4000)).user("Go on.")
    talk.params["system"] = "At one."
    text = ledger_text(ledger(talk.turn(say("Done."), usage=usage(written=4000)).finish(None)))
    assert 'turn 2: the system prompt changed from "At noon." to "At one."; 4,000 tokens lost' in text
