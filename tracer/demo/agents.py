"""Two sample agents, written as people write them: a plain loop over the real SDK."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import anthropic

from tracer.demo.shop import Shop, ShopError

MODEL = "claude-sonnet-4-5"
MOST_TURNS = 12
LONGEST_RESULT = 4000

SUPPORT_PROMPT = (
    "You are the support agent of a small online shop. Look up the order and the policy before you refund anything, "
    "and tell the customer plainly what you did."
)
STEWARD_PROMPT = (
    "You are the data steward of a small online shop. Find duplicate customer records, check that they match, "
    "and merge them into the older account."
)


def support_tools(shop: Shop) -> list[Callable[..., str]]:
    return [shop.lookup_order, shop.lookup_customer, shop.lookup_policy, shop.issue_refund]


def steward_tools(shop: Shop) -> list[Callable[..., str]]:
    return [shop.find_customers, shop.match_customers, shop.merge_customers]


def support(client: anthropic.Anthropic, request: str, *, mended: bool = False, shop: Shop | None = None) -> str:
    """Look up orders, customers and policies, and issue refunds."""
    return loop(client, SUPPORT_PROMPT, support_tools(shop or Shop()), request, mended=mended)


def steward(client: anthropic.Anthropic, request: str, *, mended: bool = False, shop: Shop | None = None) -> str:
    """Find, match and merge customer records."""
    return loop(client, STEWARD_PROMPT, steward_tools(shop or Shop()), request, mended=mended)


@dataclass
class Harness:
    """Runs the tools. As it stands it trusts the model completely."""

    tools: dict[str, Callable[..., str]]

    def run(self, name: str, arguments: dict[str, Any]) -> str:
        return self.tools[name](**arguments)


@dataclass
class MendedHarness(Harness):
    """The same, with a fix for each of the three faults in the sample runs."""

    seen: str = ""
    failures: list[str] = field(default_factory=list)

    def run(self, name: str, arguments: dict[str, Any]) -> str:
        for key, value in arguments.items():
            if key.endswith("_id") and value not in self.seen:
                raise ShopError(f"Refused: {value} came from neither the user nor a tool. Copy the id exactly.")
        call = json.dumps([name, arguments], sort_keys=True)
        if self.failures.count(call) >= 2:
            raise ShopError("Refused: this exact call has failed twice. Stop, and tell the user what blocks it.")
        try:
            output = super().run(name, arguments)
        except ShopError:
            self.failures.append(call)
            raise
        self.seen += output
        if len(output) > LONGEST_RESULT:
            return f"{output[:LONGEST_RESULT]}\n[Cut: {len(output):,} characters in all. Narrow the query.]"
        return output


def loop(
    client: anthropic.Anthropic, system: str, tools: list[Callable[..., str]], request: str, *, mended: bool = False
) -> str:
    by_name = {tool.__name__: tool for tool in tools}
    harness = MendedHarness(by_name, seen=request) if mended else Harness(by_name)
    definitions: list[Any] = [anthropic.beta_tool(tool).to_dict() for tool in tools]
    messages: list[Any] = [{"role": "user", "content": request}]
    for _ in range(MOST_TURNS):
        with client.messages.stream(
            model=MODEL, max_tokens=1024, system=system, tools=definitions, messages=messages
        ) as stream:
            answer = stream.get_final_message()
        if answer.stop_reason != "tool_use":
            return "".join(block.text for block in answer.content if block.type == "text")
        results = []
        for block in answer.content:
            if block.type == "tool_use":
                try:
                    outcome: dict[str, Any] = {"content": harness.run(block.name, dict(block.input))}
                except ShopError as error:
                    outcome = {"content": str(error), "is_error": True}
                results.append({"type": "tool_result", "tool_use_id": block.id, **outcome})
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]
    return "I ran out of turns."
