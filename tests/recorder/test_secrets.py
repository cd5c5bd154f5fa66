import json
import logging
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracer
from tests.support import MODEL, cli, exchange, result
from tracer.demo.scripted import answer_to, say, use
from tracer.model import Decision
from tracer.record.recorder import Recorder
from tracer.record.secrets import Masker, mask
from tracer.record.tracker import Labels
from tracer.wire import request_body
from tracer.wire.sse import write_event

_pick = random.Random(7)


def noise(size, alphabet=string.ascii_letters + string.digits):
    return "".join(_pick.choices(alphabet, k=size - 1)) + "7"


KEYS = [
    *(
        prefix + noise(40)
        for prefix in ("sk-ant-api03-", "sk-proj-", "sk-", "ghp_", "AIza", "xoxb-", "sk_live_", "hf_")
    ),
    "AKIA" + noise(16, string.ascii_uppercase),
    f"eyJ{noise(20)}.eyJ{noise(30)}.{noise(30)}",
]


@given(
    st.sampled_from(KEYS), st.sampled_from(["", "key=", '{"k": "', "a\\n", "a\n"]), st.sampled_from(["", '"}', " b"])
)
def test_a_key_in_text_is_masked_and_nothing_else(key, before, after):
    masked = Masker().text(before + key + after)
    assert masked == before + mask(key) + after
    assert Masker().text(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "see task-management-and-risk-assessment-2024 or disk-usage-report",
        "https://example.com:8080/a@b and postgres://user:${PASSWORD}@db",
        "Bearer authentication is described below",
        "sk-learn is a library; ASIA PACIFIC; commit 3f2a9c1e8b7d6f5a4c3b2a1908f7e6d5c4b3a291",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Masker().text(text) is text


def test_passwords_in_urls_and_private_keys_are_masked():
    body = noise(200)
    masked = Masker().text(
        f"postgres://app:hunter2x@db/x\n-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----"
    )
    assert "hunter2x" not in masked
    assert body[:20] not in masked
    assert masked.startswith("postgres://app:[secret:")
    assert masked.endswith("-----END PRIVATE KEY-----")


def test_signatures_survive_but_an_argument_of_that_name_does_not():
    lookalike = f"Eq/{KEYS[4]}+x="
    opaque = [
        {"type": "thinking", "thinking": "hm", "signature": lookalike},
        {"type": "redacted_thinking", "data": lookalike},
        {"type": "web_search_result", "encrypted_content": lookalike},
        {"type": "image", "source": {"type": "base64", "data": lookalike}},
    ]
    assert Masker().json(opaque) is opaque
    call = use("sign", type="thinking", signature=KEYS[0])
    assert Masker().json(call)["input"]["signature"] == mask(KEYS[0])


def _split_stream(body, key):
    """An answer that spells the key out three characters at a time, in text and in a call's arguments."""
    events = [{"type": "message_start", "message": answer_to(body, [])}]
    for index, (block, kind, field, text) in enumerate(
        [
            (say(""), "text_delta", "text", f"Your key is {key}."),
            ({**use("save"), "id": "toolu_split"}, "input_json_delta", "partial_json", json.dumps({"key": key})),
        ]
    ):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for start in range(0, len(text), 3):
            delta = {"type": kind, field: text[start : start + 3]}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}]
    return [write_event(event, event["type"]) for event in events]


def test_planted_credentials_reach_no_file_log_or_export(db, tmp_path, caplog):
    names = ("header", "bearer", "gateway", "cookie", "query", "field", "mcp_url", "tool_header")
    planted = {name: noise(24) for name in names} | {"text": KEYS[0], "split": KEYS[1], "note": KEYS[3]}
    earlier = use("read_env")
    body = {
        "model": MODEL,
        "stream": True,
        "system": f"Use {planted['text']}",
        "mcp_servers": [
            {"url": f"https://mcp.test/?token={planted['mcp_url']}", "authorization_token": planted["field"]}
        ],
        "tools": [{"type": "mcp", "name": "m", "headers": {"X-Custom": planted["tool_header"]}}],
        "messages": [
            {"role": "user", "content": planted["text"]},
            {"role": "assistant", "content": [earlier]},
            {"role": "user", "content": [result(earlier, " ".join(planted.values()))]},
        ],
    }
    headers = {
        "x-api-key": planted["header"],
        "authorization": f"Bearer {planted['bearer']}",
        "x-gateway-token": planted["gateway"],
        "cookie": f"session={planted['cookie']}",
    }
    streamed, refused, broken = (exchange(body, [], headers=headers) for _ in range(3))
    streamed.chunks = _split_stream(body, planted["split"])
    refused.status, refused.chunks = 401, [json.dumps({"error": {"message": f"bad key {planted['header']}"}}).encode()]
    broken.request_body = json.dumps({"messages": planted["text"]}).encode()
    recorder = Recorder(db, Labels("test"))
    with caplog.at_level(logging.DEBUG):
        for each in (refused, streamed, broken):
            each.url += f"?key={planted['query']}"
            recorder.submit(each)
        recorder.decide(Decision(call="toolu_split", verdict="deny", reason=planted["note"]))
        recorder.time_call("toolu_split", 1.0, f"KeyError: {planted['note']}")
        assert recorder.flush(60)
        journal = b"".join(file.read_bytes() for file in tmp_path.glob("tracer.db*"))
        recorder.close()

    run = tracer.load("last")
    exports = [cli("export", "last", "--format", name).stdout for name in ("trace", "messages", "html", "otlp")]
    assert all(exports)
    deltas = [json.loads(line[6:]).get("delta", {}) for line in run.responses[run.turns[0].index].body.splitlines()
              if line.startswith(b"data: ")]  # fmt: skip
    rejoined = "".join(delta.get("text") or delta.get("partial_json") or "" for delta in deltas)
    everything = "".join([*exports, caplog.text, rejoined, journal.decode("latin-1")])
    assert [name for name, secret in planted.items() if secret in everything] == []
    assert run.calls[0].arguments == {"key": mask(planted["split"])}
    assert request_body(run, run.turns[0])["mcp_servers"][0]["authorization_token"] == mask(planted["field"])
