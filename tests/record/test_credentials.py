"""What counts as a credential, and what only looks like one."""

import random
from base64 import b64encode

import pytest

from tests.support import Conversation
from tests.support.network import post, proxy_to, stored_runs, upstream
from tracer.record.secrets import Masker, mask
from tracer.record.tracker import Labels, Tracker

KEY = "9f8a7b6c5d4e3f2a1b0c9d8e7f6a5b4c"
BASIC = b64encode(b"alice:Tr0ub4dor").decode()


@pytest.mark.parametrize(
    "text",
    [
        "task-ant-colony-optimization, risk-proj-2024-q1-plan, linuxapp-installer-guide",
        "network_test_ConnectionTimeoutHandler",
        "-----END PRIVATE KEY-----\nThe file above is what the deploy script reads when it starts",
        "It opens with -----BEGIN PRIVATE KEY----- and then has many lines of base64 after that",
        "EURASIA2024010100012345 and ASIAPACIFICSALESTEAM",
        "redis://localhost:6379?user=a@b",
        "Basic training, Basic Authentication",
        "api_key=settings.anthropic_api_key_v2, API_KEY=your-api-key-goes-here, MAX_TOKENS=1000000000000000000",
        f'{{"next_page_token": "{KEY}"}}',
        b64encode(random.Random(0).randbytes(60)).decode() + "/AIza" + KEY + "+x",
        "Send application/json to Margaret (alice@example.com) in America/Los_Angeles",
        "The key test passes.",
    ],
)
def test_ordinary_text_is_left_alone(text):
    masker = Masker()
    headers = {"cookie": "tz=America/Los_Angeles", "x-author": "Margaret", "x-auth-user": "alice@example.com"}
    masker.learn_request("", {**headers, "x-api-key": "test"})
    masker.params({"tools": [{"type": "mcp", "headers": {"Accept": "application/json"}}]})
    assert masker.text(text) is text


def test_a_placeholder_key_is_masked_only_beside_talk_of_keys():
    masker = Masker()
    masker.learn_request("", {"x-api-key": "not-needed"})
    assert masker.text("That step is not-needed.") == "That step is not-needed."
    assert masker.text("Invalid API key: not-needed.") == f"Invalid API key: {mask('not-needed')}."


@pytest.mark.parametrize("named", ["AZURE_OPENAI_API_KEY={}", 'export DB_PASSWORD="{}"', '{{\\"api_key\\": \\"{}\\"}}'])
def test_a_key_of_no_known_shape_is_masked_by_its_name_and_from_then_on(named):
    masker = Masker()
    assert masker.text(f"{KEY} {named.format(KEY)}") == f"{mask(KEY)} {named.format(mask(KEY))}"
    assert masker.text(f"curl -u {KEY}") == f"curl -u {mask(KEY)}"


def test_a_key_among_a_call_s_arguments():
    call = {"type": "tool_use", "input": {"url": f"https://a.test/{KEY}", "auth": {"api_key": KEY}}}
    assert KEY not in str(Masker().json([{"type": "text", "text": f"I will use {KEY}."}, call]))
    assert Masker().text(f"Authorization: Basic {BASIC}") == f"Authorization: Basic {mask(BASIC)}"


def test_a_key_in_a_run_s_name():
    tracker = Tracker(Labels("test", f"with sk-ant-{KEY}"), None)
    assert Conversation(tracker=tracker).finish().name == f"with {mask(f'sk-ant-{KEY}')}"


@pytest.mark.parametrize(
    ("url", "headers", "secrets"),
    [
        ("http://{}", {"authorization": "Bearer sk-1234"}, ["sk-1234"]),
        ("http://{}", {"x-api-key": "supersecret"}, ["supersecret"]),
        ("http://{}", {"authorization": f"Basic {BASIC}"}, [BASIC, "Tr0ub4dor"]),
        ("http://alice:Tr0ub4dor@{}", {}, [BASIC, "Tr0ub4dor"]),
        ("http://{}/?key=Zq81%2Bhs7Gk2", {}, ["Zq81%2Bhs7Gk2", "Zq81+hs7Gk2"]),
    ],
)
def test_an_error_that_quotes_the_credential(url, headers, secrets):
    def refuse(visit):
        visit.send({"error": {"message": f"Invalid key: {' '.join(secrets)}"}}, status=401)

    with upstream(refuse) as model, proxy_to(url.format(model.url.removeprefix("http://"))) as proxy:
        assert secrets[0].encode() in post(proxy.url, headers=headers)[1]
    [run] = stored_runs()
    attempt, masked = run.steps[-1], " ".join(map(mask, secrets))
    assert attempt.error == f"Invalid key: {masked}"
    assert masked.encode() in run.responses[attempt.index].body


def test_more_named_keys_than_can_be_remembered_are_all_masked():
    keys = [f"{KEY}{number:04}" for number in range(1000)]
    assert Masker().json([{"api_key": key} for key in keys]) == [{"api_key": mask(key)} for key in keys]
