"""Two weeks of invented support traffic for the fourth notebook. The model and the clock are scripted."""

import json
import random
from collections.abc import Generator
from datetime import UTC, datetime

import anthropic

import tracer
from tracer.demo.agents import MODEL, SUPPORT_PROMPT, support_tools
from tracer.demo.scripted import answer_to, say, use
from tracer.demo.shop import Shop, ShopError
from tracer.record.exchange import Exchange
from tracer.record.tracker import Labels, Tracker
from tracer.store.writer import pack

START = datetime(2026, 11, 23, 8, tzinfo=UTC).timestamp()
RELEASE_DAY = 8
SECONDS = {"lookup_order": 0.06, "lookup_customer": 0.35, "lookup_policy": 0.01, "issue_refund": 0.7}


def record_fortnight(runs_a_day: int = 40) -> None:
    """Write the runs to the database that `TRACER_DB` names."""
    chance, shop = random.Random(7), Shop()
    tools = [anthropic.beta_tool(tool).to_dict() for tool in support_tools(shop)]
    orders = [dict(row) for row in shop.db.execute("SELECT * FROM orders JOIN customers USING (customer_id)")]
    with tracer.Database(create=True) as database:
        for day in range(14):
            release = "1.5" if day >= RELEASE_DAY else "1.4"
            for place in range(runs_a_day):
                order = chance.choice(orders)
                # The fault to be found: from 1.5 on, the web form drops the order number's prefix.
                channel = chance.choice(["web", "email"])
                number = order["order_id"].removeprefix("ORD-" if (release, channel) == ("1.5", "web") else "")
                email = order["email"].replace(".com", ".con") if chance.random() < 0.08 else order["email"]
                request = f"Order {number} arrived damaged. Please refund it. I'm {email}."
                tracker = Tracker(
                    Labels("notebook", "support", {"release": release, "channel": channel}), database.settings
                )
                clock = START + day * 86400 + place * 36000 / runs_a_day
                _converse(tracker, shop, tools, request, _model(number, email, chance), clock, chance)
                database.store.write(pack(run, database.settings.key) for run in tracker.finish_all())


def _model(number: str, email: str, chance: random.Random) -> Generator[dict, dict | None]:
    """Yields each answer, and is sent the tool's result: `None` for an error."""
    customer = (yield use("lookup_customer", email=email)) if chance.random() < 0.5 else None
    order = yield use("lookup_order", order_id=number)
    for _ in range(chance.choice([0, 0, 3])):
        order = order or (yield use("lookup_order", order_id=number))
    if order is None and customer is not None:
        known = next(each["order_id"] for each in customer["orders"] if each["order_id"].endswith(number))
        order = yield use("lookup_order", order_id=known)
    if order is None:
        yield say("I could not find that order. Could you check the number?")
    else:
        yield use("lookup_policy", topic="refunds")
        slip = order["order_id"][:-1] + "7" if chance.random() < 0.03 else order["order_id"]
        refund = yield use("issue_refund", order_id=slip, amount=order["total"], reason="damaged")
        yield say(f"Refunded. Your reference is {refund['refund_id']}." if refund else "The refund failed, sorry.")


def _converse(tracker, shop, tools, request, model, clock, chance) -> None:
    messages, outcome = [{"role": "user", "content": request}], None
    while True:
        block = model.send(outcome)
        body = {"model": MODEL, "max_tokens": 1024, "system": SUPPORT_PROMPT, "tools": tools, "messages": messages}
        exchange = Exchange("anthropic", "/v1/messages", {}, json.dumps(body).encode(), clock, status=200)
        exchange.chunks, exchange.duration_ms = (
            [json.dumps(answer_to(body, [block])).encode()],
            chance.uniform(600, 2200),
        )
        tracker.take(exchange)
        if block["type"] == "text":
            return
        result = {"type": "tool_result", "tool_use_id": block["id"]}
        try:
            result["content"] = getattr(shop, block["name"])(**block["input"])
            outcome = json.loads(result["content"])
        except ShopError as error:
            result, outcome = {**result, "content": str(error), "is_error": True}, None
        clock += exchange.duration_ms / 1000 + SECONDS[block["name"]] * chance.lognormvariate(0, 0.5)
        messages = [*messages, {"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
