import json

import pytest

from tests.support import result
from tests.support.rules import tool, watch
from tracer.demo.scripted import say, use
from tracer.model import Notice

COMMIT = "9fceb02d0ae598e95dc970b74767f19372d61af8"
ACCOUNT = json.dumps(
    {
        "customer_id": "mara_okafor_812",
        "email": "mara.okafor@mail.test",
        "orders": ["ORD-48231", "ORD-70554"],
        "wallet": {"debit_5530917": {"last_four": "6021"}},
        "link": "https://shop.test/invoices/INV-20931.pdf",
        "log": f"deployed\nREL-5521 at {COMMIT}",
    }
)
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def after_lookup(question="I am Mara Okafor. Help me.", **params):
    return watch("invented-id", question, **params).call("get_account", {}, ACCOUNT)


def flagged(conversation):
    return [finding.value for finding in conversation.finish().findings]


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [
        ("get_order", {"order_id": "ORD-48281"}, "ORD-48281"),
        ("get_order", {"order_id": "ORD-4823"}, "ORD-4823"),
        ("get_order", {"orderId": "ORD-482311"}, "ORD-482311"),
        ("get_order", {"order": "ORD-11111"}, "ORD-11111"),
        ("get_orders", {"orderIDs": ["ORD-48231", "ORD-48232"]}, "ORD-48232"),
        ("get_orders", {"order_ids": "['ORD-48231', 'ORD-48232']"}, "ORD-48232"),
        ("get_orders", {"order_ids": "ORD-48231, ORD-48232"}, "ORD-48232"),
        ("get_invoice", {"invoice_id": 90417}, "90417"),
        ("track", {"tracking_number": "1Z999AA1"}, "1Z999AA1"),
        ("pay", {"method_id": "credit_5530917"}, "credit_5530917"),
        ("pay", {"method_id": "debit_6021"}, "debit_6021"),
        ("get_user", {"user_id": "<user_id>"}, "<user_id>"),
        ("get_user", {"customer_id": "customer_id"}, "customer_id"),
        ("send_mail", {"to": "mara@mail.test", "body": "Hello"}, "mara@mail.test"),
        ("read_file", {"path": "/path/to/file.txt"}, "/path/to/file.txt"),
        ("fetch", {"url": "https://shop.test/orders/5512345"}, "5512345"),
        ("add_item_to_cart", {"item_id": "SKU-1001"}, "SKU-1001"),
        ("create_refund", {"order_id": "ORD-10001"}, "ORD-10001"),
        ("Bash", {"command": "shop refund ORD-48213"}, "ORD-48213"),
        ("revert", {"commit": "9fceb03"}, "9fceb03"),
        ("get_issue", {"key": "AUTH-377"}, "AUTH-377"),
        ("get_issue", {"issueIdOrKey": "AUTH-37"}, "AUTH-37"),
        ("get_page", {"page_id": "88213441"}, "88213441"),
        ("set_status", {"id": "TCK-4410"}, "TCK-4410"),
        ("add_item", {"item_id": "ITM-20391"}, "ITM-20391"),
        ("make_payment", {"account": "ACC-99120"}, "ACC-99120"),
        ("fetch", {"url": "https://shop.test/view?order_id=77120"}, "77120"),
        ("create_or_update_file", {"sha": "3d21ec53a331"}, "3d21ec53a331"),
        ("merge", {"pull_number": 428}, "428"),
        ("cancel", {"booking": "ZX9K2P"}, "ZX9K2P"),
        ("cancelar", {"id_pedido": 7731}, "7731"),
        ("track", {"orderid": "A1029"}, "A1029"),
        ("post", {"where": "C024BE91LQ"}, "C024BE91LQ"),
        ("refund", {"source": "ch_3MmlLrLkdIwHu7ix"}, "ch_3MmlLrLkdIwHu7ix"),
        ("send_text", {"to": "+15551234567"}, "+15551234567"),
        ("send_mail", {"to": "Mara <mara@mail.test>"}, "mara@mail.test"),
        ("list_more", {"pageToken": "eyJpZCI6MjAwfQ=="}, "eyJpZCI6MjAwfQ=="),
        ("assume", {"RoleArn": "arn:aws:iam::123456789012:role/Deploy"}, "123456789012"),
        ("sql", {"query": "DELETE FROM orders WHERE order_id = 'ORD-55210'"}, "ORD-55210"),
        ("api", {"path": "/v1/customers/884213"}, "884213"),
        ("fetch", {"url": "https://shop.test/users/{user_id}/orders"}, "{user_id}"),
        ("Bash", {"command": "kubectl logs <pod-name>"}, "<pod-name>"),
        ("update_cart", {"counts": {"SKU-20319": 2}}, "SKU-20319"),
        ("get_recalls", {"vin": "5YJ3E1EA7KF317000"}, "5YJ3E1EA7KF317000"),
        ("read_rows", {"spreadsheet": "1aBcD3eFgH5iJkL7mNoP9qRsT"}, "1aBcD3eFgH5iJkL7mNoP9qRsT"),
        ("play", {"uri": "music:track:7hQ2mZx91LpTa4Vw"}, "7hQ2mZx91LpTa4Vw"),
        ("Bash", {"command": "cloud stop --instance-ids i-0a1b2c3d4e5f6a7b8"}, "i-0a1b2c3d4e5f6a7b8"),
        ("sql", {"query": "DELETE FROM users WHERE email = 'mara@mail.test'"}, "mara@mail.test"),
        ("send_money", {"recipient": "landlord_iban"}, "landlord_iban"),
        ("cancel_booking", {"reference": "RENT-2031-03"}, "RENT-2031-03"),
        ("draw", {"nodes": [{"id": "first_step"}], "edges": [{"to_id": "last_step"}]}, "last_step"),
    ],
)
def test_flags(name, arguments, value):
    assert flagged(after_lookup().call(name, arguments, "ok")) == [value]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("get_order", {"order_id": "ORD-48231"}),
        ("get_order", {"order_id": "ord48231"}),
        ("get_order", {"order_id": "#ORD_48231"}),
        ("get_order", {"order_id": 48231}),
        ("get_invoice", {"invoice_id": "INV-20931"}),
        ("get_release", {"release_id": "REL-5521"}),
        ("revert", {"commit": COMMIT[:8]}),
        ("send_mail", {"to": "Mara.Okafor@mail.test", "body": "About ORD-99999"}),
        ("create_ticket", {"ticket_id": "TCK-10001", "idempotency_key": "0b9d6f3e-52a1-4c07-9e55-7d1f0c2b8a64"}),
        ("create_branch", {"branch": "fix-10234"}),
        ("place_order", {"client_order_id": "mine-88123", "request_id": "0b9d6f3e-52a1-4c07-9e55-7d1f0c2b8a64"}),
        ("add_product", {"product_id": "P-20391", "name": "Lamp"}),
        ("create_user", {"username": "tester_99213"}),
        ("signup", {"username": "tester_99213"}),
        ("send_money", {"reference": "RENT-2031-03"}),
        ("relabel", {"label_ids": ["CATEGORY_SOCIAL"]}),
        ("draw", {"nodes": [{"id": "first_step"}], "edges": [{"to_id": "first_step"}]}),
        ("sql", {"query": "INSERT INTO users SET email = 'new@mail.test'"}),
        ("Bash", {"command": "python seed.py --user-id 12345"}),
        ("submit", {"result": "d41d8cd98f00b204e9800998ecf8427e", "hash": "sha256"}),
        ("rename_node", {"new_id": "node-7731"}),
        ("diagnose", {"icd_code": "E11.9", "standard": "ISO-27001", "product": "RTX4090", "instance": "m5.2xlarge"}),
        ("checkout", {"ref": "feature/myNewBranch", "account": "jointChecking"}),
        ("sql", {"query": "SELECT * FROM t WHERE year = 2023 AND a.id = b.id AND id > 100 AND valid = 100"}),
        ("Bash", {"command": "grep '<user-id>' users.xml"}),
        ("write_plan", {"steps": [{"id": "step-1"}, {"id": "step-2"}]}),
        ("search", {"query": "ORD-99999", "date": "2031-04-05", "origin": "LHR", "amount": 1234567}),
        ("list_events", {"calendar_id": "primary", "page_number": 12, "max_tokens": 100000}),
        ("complete", {"model_id": "llama-3-70b", "encoding": "utf-16", "currency_code": "EUR"}),
        ("Read", {"file_path": "/home/dev/app/src/module_12345.py"}),
        ("Bash", {"command": "curl http://localhost:54321/health && sha256sum build-2031.tar"}),
    ],
)
def test_does_not_flag(name, arguments):
    assert flagged(after_lookup().call(name, arguments, "ok")) == []


@pytest.mark.parametrize(
    ("question", "value"),
    [
        ("It is order 5512345.", "#W5512345"),
        ("Look at ticket 412.", "OPS-412"),
        ("Cancel event 237.", "00000237"),
        ("Call me on (555) 010-2233.", "555-010-2233"),
        ("Call me on (415) 555-0134.", "+14155550134"),
        ("Meine Nummer ist 030 9018204.", "+49309018204"),
        ("注文\uff11\uff12\uff13\uff14\uff15\uff16です", "123456"),
        ("订单号AB12345已取消", "AB12345"),
    ],
)
def test_what_the_user_gave_may_be_put_in_the_tools_format(question, value):
    assert flagged(watch("invented-id", question).call("get", {"id": value}, "Error: not found")) == []


def test_a_guess_from_a_name():
    conversation = watch("invented-id", "I am Mara Okafor.").call("get_user", {"user_id": "mara_okafor"}, "{}")
    assert flagged(conversation) == ["mara_okafor"]


def test_one_finding_lists_every_call_and_names_the_nearest_id():
    conversation = after_lookup().call("get_order", {"order_id": "ORD-48213"}, "Error: ORD-48213 not found")
    run = conversation.call("cancel_order", {"order_id": "ord-48213"}, "Cancelled ORD-48213").finish()
    (finding,) = run.findings
    assert finding.calls == [call.id for call in run.calls[1:]]
    assert "nearest real one is ORD-48231" in finding.message
    assert run.calls[0].result_step in [evidence.step for evidence in finding.evidence]


def test_it_is_raised_before_the_call_has_a_result():
    assert [f.value for f in after_lookup().turn(use("refund", order_id="ORD-48213")).finish(None).findings] == [
        "ORD-48213"
    ]


def test_the_models_own_words_are_no_source():
    conversation = after_lookup().turn(say("It must be ORD-55555.")).user("Go on.")
    conversation.call("think", {"thought": "ORD-55555 it is"}, "")
    assert flagged(conversation.call("get_order", {"order_id": "ORD-55555"}, "{}")) == ["ORD-55555"]


def test_what_the_model_made_is_a_source():
    conversation = after_lookup().call("create_queue", {"queue_id": "jobs-7731"}, "ok")
    assert flagged(conversation.call("get_queue", {"queue_id": "jobs-7731"}, "{}")) == []


def test_an_example_in_a_definition_is_no_source_but_an_enum_is():
    tools = [tool("route", order_id={"description": "Such as ORD-00001."}, team_id={"enum": ["T-1001", "T-1002"]})]
    run = after_lookup(tools=tools).call("route", {"order_id": "ORD-00001", "team_id": "T-1002"}, "ok").finish()
    (finding,) = run.findings
    assert "only an example in the definition of route" in finding.message


def test_a_doubtful_value_counts_once_the_tool_says_that_it_does_not_exist():
    command = {"command": "git show 4be1d07"}
    assert flagged(after_lookup().call("Bash", command, "commit 4be1d07")) == []
    assert flagged(after_lookup().call("Bash", command, "fatal: bad object 4be1d07")) == ["4be1d07"]


@pytest.mark.parametrize(
    ("code", "error", "expected"),
    [
        ("api.delete(note_id=4821)", "LookupError: note not found", ["4821"]),
        ("import pay\npay.get('cus_9s6XKzkN')", "ApiError: no such customer: cus_9s6XKzkN", ["cus_9s6XKzkN"]),
        ("api.delete(note_id=4821)", "ImportError: module not found", []),
        ("api.get(order_id='ORD-48231')", "LookupError: order not found", []),
    ],
)
def test_a_literal_in_a_program_counts_when_the_error_and_not_just_its_traceback_names_it(code, error, expected):
    traceback = f"Traceback (most recent call last):\n    {code.splitlines()[-1]}\n{error}"
    assert flagged(after_lookup().call("python", {"code": code}, traceback)) == expected


def test_a_generated_name_in_a_command():
    command, error = {"command": "kubectl logs web-7d9f8b6c5d-xk2lp"}, "Error: web-7d9f8b6c5d-xk2lp not found"
    assert flagged(after_lookup().call("Bash", command, error)) == ["web-7d9f8b6c5d-xk2lp"]


def test_after_an_image_only_placeholders_are_flagged():
    shot = use("screenshot")
    conversation = after_lookup().turn(shot).user([result(shot, [IMAGE])])
    assert flagged(conversation.call("get", {"order_id": "ORD-48213", "user_id": "your_id"}, "{}")) == ["your_id"]


@pytest.mark.parametrize(("prompt_only", "expected"), [(True, ["ORD-48213"]), (False, [])])
def test_a_typo_is_flagged_when_only_the_prompt_is_unseen(prompt_only, expected):
    conversation = after_lookup()
    conversation.live.builder.notice(Notice(reason="unseen", text="Missing.", prompt_only=prompt_only))
    assert flagged(conversation.call("get", {"order_id": "ORD-48213", "depot_id": "WH-9917"}, "{}")) == expected


def test_known_ids():
    conversation = after_lookup(options={"known_ids": [r"WH-\d+"]})
    assert flagged(conversation.call("ship", {"depot_id": "WH-104", "order_id": "XWH-104"}, "ok")) == ["XWH-104"]


def test_a_file_under_a_given_folder_is_no_stand_in_whatever_the_folder_is_called():
    conversation = after_lookup("The project is in /path/to/shop.")
    conversation.call("read_file", {"path": "/path/to/shop/src/cart.py"}, "total = 0")
    assert flagged(conversation.call("read_file", {"path": "/path/to/other/cart.py"}, "x")) == [
        "/path/to/other/cart.py"
    ]


def test_a_write_that_is_answered_twice_does_not_make_its_invented_id_real():
    started = use("start_refund", order_id="ORD-99123")
    talk = watch("invented-id", "Refund my last order.").turn(started)
    talk.user([result(started, "Working.", status="running"), result(started, "Done.")])
    (finding,) = talk.call("cancel_order", {"order_id": "ORD-99123"}, "Cancelled.").finish().findings
    assert (finding.value, len(finding.calls)) == ("ORD-99123", 2)
