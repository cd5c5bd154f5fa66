"""What judging a call costs early and late in a long run, under a policy that uses every kind of guard."""

import json
import random
import statistics
import time
from collections.abc import Iterator

import tracer
from tracer.demo.scripted import answer_to, use
from tracer.guard.judge import Judge
from tracer.guard.policy import Policy
from tracer.model import Run
from tracer.record.builder import RunBuilder
from tracer.rules.registry import all_rules
from tracer.wire import ANTHROPIC

EARLY, LATE, WINDOW, ROUNDS = 20, 2000, 20, 5
SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}, "receipt": {"type": "string"}},
    "required": ["order_id"],
}
PARAMS = {"model": "claude-sonnet-4-5", "tools": [{"name": n, "input_schema": SCHEMA} for n in ("get_order", "refund")]}


def within_total(call, run):
    order = run.result_of("get_order", order_id=call.arguments["order_id"])
    return tracer.allow() if call.arguments["amount"] <= order["total"] else tracer.deny("Over the total.")


GUARDS = {
    "limits": {"turns": 10**6, "tokens": 10**12, "cost_usd": 10**6, "seconds": 10**6, "repeats": 5},
    "tools": {
        "get_order": {"tier": "read"},
        "refund": {
            "tier": "write",
            "ids": ["order_id"],
            "after": ["get_order"],
            "paths": {"receipt": "receipts"},
            "check": within_total,
        },
    },
}


def turns(policy: Policy, *, invented: bool) -> Iterator[float]:
    """Plays a run of lookups and refunds. Gives the time to take in each turn's steps and judge its call."""
    pick, builder = random.Random(0), RunBuilder(Run(id="benchmark", name="benchmark"))
    judge, fed = Judge(policy, builder.run), 0
    builder.configure(ANTHROPIC.read_params(PARAMS))
    content, order = "Refund each order in the queue, from ORD-100000 on.", "ORD-100000"
    for number in range(LATE + WINDOW):
        refunds, following = number % 2, f"ORD-{pick.randrange(10**5, 10**6)}"
        refunded = f"ORD-{pick.randrange(10**6, 10**7)}" if invented else order
        block = (
            use("refund", order_id=refunded, amount=5, receipt="receipts/a")
            if refunds
            else use("get_order", order_id=order)
        )
        builder.now = time.time()
        builder.extend([ANTHROPIC.read_message({"role": "user", "content": content})])
        turn = builder.turn(
            ANTHROPIC, builder.request(ANTHROPIC, PARAMS), ANTHROPIC.read_reply(answer_to(PARAMS, [block]))
        )
        started = time.perf_counter()
        for step in builder.steps[fed:]:
            judge.feed(step)
        decision = judge.on_call(turn.calls[0], block["input"])
        yield time.perf_counter() - started
        assert (decision.verdict == "deny") == bool(invented and refunds), decision
        fed, order = len(builder.steps), following if refunds else order
        notes = " ".join(f"item{pick.randrange(10**6)}" for _ in range(40))
        answer = {"next": order} if refunds else {"order_id": order, "total": 10, "notes": notes}
        content = [{"type": "tool_result", "tool_use_id": block["id"], "content": json.dumps(answer)}]


def measure(policy: Policy, *, invented: bool) -> tuple[float, float]:
    """The mean over the turns around each point, in the best of several runs."""
    runs = [list(turns(policy, invented=invented)) for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*runs, strict=True)]
    early, late = (statistics.mean(best[at - WINDOW // 2 : at + WINDOW // 2]) for at in (EARLY, LATE))
    return early, late


def main() -> None:
    every_rule = {**GUARDS, "rules": dict.fromkeys(all_rules(), "ask")}
    for title, table, invented in (
        ("every guard", GUARDS, False),
        ("every guard and every rule", every_rule, False),
        ("the same, denying invented IDs", every_rule, True),
    ):
        early, late = measure(Policy.load(table), invented=invented)
        figures = f"turn {EARLY}: {early * 1e6:4.0f} µs   turn {LATE:,}: {late * 1e6:4.0f} µs"
        print(f"{title:32} {figures}   ratio {late / early:.2f} (target: at most 2)")


if __name__ == "__main__":
    main()
