"""Short ways to build a run and see what one rule makes of it."""

from tests.support import Conversation, result
from tracer.demo.scripted import use
from tracer.rules import Settings


def watch(rule, question="Help me.", *, options=None, **params):
    """A conversation that only one rule checks."""
    return Conversation(question, settings=Settings(select=(rule,), options={rule: options or {}}), **params)


def together(conversation, *calls):
    """One turn with several calls, each given as (tool, arguments, result)."""
    blocks = [use(name, **arguments) for name, arguments, _ in calls]
    results = [result(block, call[2]) for block, call in zip(blocks, calls, strict=True)]
    return conversation.turn(*blocks).user(results)


def tool(name, description="Gives the record with its full history.", required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "input_schema": schema}


def bulk(tokens, seed="a"):
    return seed + "word" * tokens


def usage(fresh=10, read=0, written=0):
    return {
        "input_tokens": fresh,
        "output_tokens": 10,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }
