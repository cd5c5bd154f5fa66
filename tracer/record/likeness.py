"""Comparing a request with one run."""

from typing import NamedTuple

from tracer.model import Block, Call, Setup, Turn, text_of
from tracer.record.builder import RunBuilder
from tracer.record.history import last_answer, parts_of
from tracer.record.reading import Asked
from tracer.wire import WireMessage


class Likeness(NamedTuple):
    """How well a request that echoes a run's answer fits that run, the weightiest evidence first."""

    same_calls: bool
    whole: bool
    same_question: bool
    same_words: bool
    same_setup: bool
    shared: int

    @classmethod
    def of(cls, builder: RunBuilder, asked: Asked, said: range) -> "Likeness":
        history, messages = builder.history, asked.messages
        after = history.latest[-1].after
        shared = history.shared(messages, verbatim=False)
        whole = shared >= after == said.start
        asks = messages[max(0, said.start - 1) : said.start]
        question = parts_of(history.messages[max(0, after - 1) : after])
        same_question = any(part in question for part in parts_of(asks))
        same_words = same_question or _was_told(builder, asks)
        if shared < after:
            shared = len(set(parts_of(history.messages)) & set(parts_of(messages))) - len(messages)
        calls_fit = same_calls(builder, uses_in(messages, said))
        return cls(calls_fit, whole, same_question, same_words, same_setup(builder, asked), shared)


def blocks_in(messages: list[WireMessage], said: range) -> list[Block]:
    return [block for place in said for block in messages[place].blocks]


def uses_in(messages: list[WireMessage], said: range) -> list[Block]:
    return [block for block in blocks_in(messages, said) if block.get("type") == "tool_use"]


def same_calls(builder: RunBuilder, uses: list[Block]) -> bool:
    made = [(call.name.rpartition(".")[2], call.arguments) for call in _latest_calls(builder)]
    return made == [(str(use.get("name")).rpartition(".")[2], use.get("input", {})) for use in uses]


def same_setup(builder: RunBuilder, asked: Asked) -> bool:
    return asked.meaning.inherits_setup or builder.setup is None or builder.setup.system == asked.meaning.system


def same_first_setup(builder: RunBuilder, asked: Asked) -> bool:
    """The agent's own system prompt, where a request on the side may have brought another since."""
    first = builder.steps[0]
    return isinstance(first, Setup) and first.system == asked.meaning.system


def holds_exactly(builder: RunBuilder, messages: list[WireMessage], count: int) -> bool:
    """Whether the run's history is the first `count` of these messages, however they are spelled."""
    return len(builder.history.messages) == count == builder.history.shared(messages, verbatim=False)


def resembles(answer: list[Block], echo: list[Block]) -> bool:
    if any(resembles(block["content"], echo) for block in answer if block.get("type") == "choice"):
        return True
    called, recalled = ([b.get("name") for b in each if b.get("type") == "tool_use"] for each in (answer, echo))
    if recalled:
        return called == recalled
    words, echoed = ("".join(str(block.get("text", "")) for block in each).strip() for each in (answer, echo))
    return bool(words and echoed) and (words in echoed or echoed in words)


def renumbered(builder: RunBuilder, asked: Asked) -> list[tuple[Call, str]]:
    """The last turn's calls that the request sends back under new ids, as clients do where the server gave none."""
    uses = uses_in(asked.messages, last_answer(asked.messages))
    ids = [str(use.get("id")) for use in uses]
    if not (builder.history.offered and None in map(builder.find_call, ids) and same_calls(builder, uses)):
        return []
    pairs = zip(_latest_calls(builder), ids, strict=True)
    return [(call, new) for call, new in pairs if builder.find_call(new) is None]


def words_of(message: WireMessage) -> str:
    return text_of([block for block in message.blocks if block.get("type") == "text"]).strip()


def _latest_calls(builder: RunBuilder) -> list[Call]:
    latest = builder.history.latest
    turn = builder.steps[latest[-1].turn_step] if latest else None
    return turn.calls if isinstance(turn, Turn) else []


def _was_told(builder: RunBuilder, asks: list[WireMessage]) -> bool:
    """A chat's memory often keeps the bare question, without the documents added to it or the calls that it led to."""
    told = (words_of(message) for message in reversed(builder.history.messages) if message.role == "user")
    return any(words in next(filter(None, told), "") for words in map(words_of, asks) if words)
