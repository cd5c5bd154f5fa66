import json
import re

import pytest

from tests.support import SHARED, Conversation, exchange, needs_shared, say, use
from tracer.analysis.scrub import personal_data, scrub, scrub_runs
from tracer.analysis.scrub_text import StandIns
from tracer.errors import TracerError
from tracer.formats import read_runs, trace
from tracer.record.tracker import Labels, Tracker
from tracer.rules import Settings, check
from tracer.wire import ANTHROPIC


def written(run):
    return b"".join(trace.write([run])).decode()


@pytest.mark.parametrize(
    "text",
    [
        "ada@lovelace.org",
        "Ada.L+x@mail.co.uk",
        "+44 20 7946 0958",
        "(415) 867-5309",
        "415-867-5309",
        "+14158675309",
        "020 7946 0958",
        "06 12 34 56 78",
        "phone: 4158675309",
        "ada%40lovelace.org",
    ],
)
def test_personal_values_are_swapped(text):
    assert text not in StandIns().text(f"reach me at {text}, thanks")


@pytest.mark.parametrize(
    "text", ["2026-01-02 10:20:30", "ORD-415-867-5309", "192.168.100.1000", "react@18.2.0", "+1234567.89", "1767225600"]
)
def test_other_values_stay(text):
    assert StandIns().text(text) == text


def test_spellings_of_one_value_share_a_stand_in():
    text = json.dumps({"a": "x\nADA@lovelace.org", "b": "ada@lovelace.org", "c": "José", "d": "hi\nJosé"})
    swapped = json.loads(StandIns([r"\bJosé\b"]).text(text))
    assert swapped["a"] == "x\n" + swapped["b"] == "x\nperson1@example.com"
    assert swapped["d"] == "hi\n" + swapped["c"] and swapped["c"] != "José"


def test_nothing_is_left_anywhere_and_the_original_is_untouched():
    talk = Conversation(
        "Please refund my order, ada.lovelace@engine.org, from Ada Lovelace",
        system="Escalate to boss@engine.org",
        metadata={"user_id": "acct_77123"},
        stream=True,
    )
    talk.call("text", {"to": 4158675309, "ada.lovelace@engine.org": 1}, "sent to +1 415 867 5309")
    run = talk.finish("I wrote to ada.lovelace@engine.org.")
    run.tags["customer"] = "ada.lovelace@engine.org"
    before = written(run)
    assert personal_data([run]) == ["2 e-mail addresses", "1 phone number", "1 account id"]
    clean = scrub(run, ["Ada Lovelace"])
    assert not re.search("lovelace|ada\\.|engine|867|77123", written(clean), re.IGNORECASE)
    assert written(run) == before
    assert personal_data([clean]) == []


def test_a_value_split_over_stream_events_is_swapped():
    sent = exchange(
        {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Who?"}]}, [say("ada@lo|ve.org")]
    )
    head, delta, tail = re.split(rb"(event: content_block_delta\n.*\n\n)", sent.chunks[0])
    sent.chunks = [head, delta.replace(b"|ve.org", b""), delta.replace(b"ada@lo|", b""), tail]
    tracker = Tracker(Labels("test"), None)
    clean = scrub(tracker.finish(tracker.take(sent)[0]))
    (response,) = clean.responses.values()
    assert b"ada@lo" not in response.body
    assert ANTHROPIC.read_response(response).document["content"] == [say("person1@example.com")]


def test_findings_survive():
    talk = Conversation("Refund ada@engine.org").call("find_orders", {"email": "ada@engine.org"}, '["ORD-48213"]')
    talk.call("get_order", {"order_id": "ORD-48213"}, "ok").call("issue_refund", {"order_id": "ORD-48231"}, "ok")
    run = talk.finish()
    clean = scrub(run, [r"ORD-\d+"])
    invented = clean.calls[-1].arguments["order_id"]
    assert re.fullmatch(r"ORD-\d{5}", invented) and "48231" not in written(clean)
    assert [(f.rule, f.step) for f in check(clean, Settings())] == [(f.rule, f.step) for f in run.findings]
    assert [f.value for f in clean.findings if f.rule == "invented-id"] == [invented]


@needs_shared
@pytest.mark.parametrize("folder", ["anthropic", "openai", "claude-code", "otel", "atif", "messages"])
def test_the_findings_of_real_runs_survive(folder):
    paths = [
        path for path in sorted((SHARED / "corpus" / folder).iterdir()) if path.is_file() and path.suffix != ".sse"
    ]
    for run in (run for path in paths for run in read_runs(path)):
        before, after = ([(f.rule, f.step) for f in check(each, Settings())] for each in (run, scrub(run)))
        assert before == after, run.name


def test_a_family_shares_its_stand_ins_and_a_wide_pattern_spares_the_format():
    runs = [Conversation(f"user {n} of a@b.org").turn(use("text", role="user")).finish(None) for n in "12"]
    first, second = scrub_runs(runs, ["user|text|tool_use"])
    assert first.steps[1].text.split()[::3] == second.steps[1].text.split()[::3]
    assert (first.steps[1].role, first.turns[0].content[0]["type"]) == ("user", "tool_use")
    assert first.calls[0].arguments["role"] != "user"


def test_a_bad_pattern_is_named():
    with pytest.raises(TracerError, match=r"'\(' is not a regular expression"):
        scrub(Conversation().finish(), ["("])
