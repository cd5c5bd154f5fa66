"""A help-desk agent for the fifth notebook, and a scripted model that chooses tools by their descriptions."""

import re

from tracer.demo.scripted import say, use
from tracer.demo.shop import Shop, ShopError

PARAMETERS = {"lookup_order": "order_id", "lookup_customer": "email", "lookup_policy": "topic"}
VAGUE = {
    "lookup_order": "Look up an order, a delivery or anything about a refund.",
    "lookup_customer": "Look up the account and purchases behind an email address.",
    "lookup_policy": "Look up other information.",
}
CLEAR = {
    **VAGUE,
    "lookup_order": "Get the status and delivery date of one order, by its number.",
    "lookup_policy": "Read the rules: how long a refund or shipping may take, and what happens to a lost parcel.",
}


def agent(client, request, descriptions):
    tools = [
        {"name": name, "description": descriptions[name], "input_schema": _schema(parameter)}
        for name, parameter in PARAMETERS.items()
    ]
    shop, messages = Shop(), [{"role": "user", "content": request}]
    while True:
        answer = client.messages.create(model="claude-sonnet-4-5", max_tokens=512, tools=tools, messages=messages)
        if answer.stop_reason != "tool_use":
            return answer.content[0].text
        results = []
        for call in (block for block in answer.content if block.type == "tool_use"):
            try:
                outcome = {"content": getattr(shop, call.name)(**call.input)}
            except ShopError as error:
                outcome = {"content": str(error), "is_error": True}
            results.append({"type": "tool_result", "tool_use_id": call.id, **outcome})
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]


def script(body):
    """Call the tool whose description shares most words with the request, if any does. Then answer."""
    request, latest = body["messages"][0]["content"], body["messages"][-1]["content"]
    if len(body["messages"]) > 1:
        return [
            say("Sorry, I could not find that." if latest[0].get("is_error") else f"I found: {latest[0]['content']}")
        ]
    overlap = {tool["name"]: len(_words(tool["description"]) & _words(request)) for tool in body["tools"]}
    tool = max(overlap, key=overlap.get)
    if not overlap[tool]:
        return [say("You're welcome!")]
    topic = "refunds" if "refund" in request else "shipping"
    value = re.search(r"ORD-\d+|\S+@\S+\w", request)
    return [use(tool, **{PARAMETERS[tool]: value[0] if value else topic})]


def _words(text):
    return set(re.findall(r"[a-z]{5,}", text.lower()))


def _schema(parameter):
    field = {"type": "string", "description": f"The {parameter.replace('_', ' ')} to look up."}
    return {"type": "object", "properties": {parameter: field}, "required": [parameter]}
