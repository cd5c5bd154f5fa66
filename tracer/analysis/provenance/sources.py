"""A step as a source of values: its text, its name in a sentence, and places within it."""

import json
import re
from typing import cast

from tracer.analysis.effects import effect_of
from tracer.analysis.patterns import lazy
from tracer.analysis.provenance.origin import Kind
from tracer.analysis.provenance.values import leaves
from tracer.model import Block, Call, Decision, Message, Result, Setup, Step, Tool, Turn, blocks_of, has_media, text_of

_OWN, _SERVED = ("text", "tool_use", "thinking"), ("_result", "compaction", "_call")
FIGURE = lazy(r"(?<![\w.:/])(?<!\w-)\d{1,9}(?:,\d{3})*(?:\.\d+)?(?![\w:/]|-\w)", re.ASCII)
_JOINED_BEFORE = lazy(r"(?:(?<!\\)\w|\w[-.@+])$", re.ASCII)
_JOINED_AFTER = lazy(r"[-.@+]?\w", re.ASCII)


def source_text(step: Step) -> str:
    if isinstance(step, Result | Message):
        return step.text
    if isinstance(step, Turn):
        return "\n".join([step.text, step.thinking, text_of(served(step.content))])
    if isinstance(step, Call | Decision):
        return json.dumps(step.arguments, ensure_ascii=False)
    return (step.system or "") if isinstance(step, Setup) else ""


def given_text(step: Step) -> str:
    """What the model was told in a step. In its own answer, that is what the provider put there."""
    if isinstance(step, Turn) or (isinstance(step, Message) and step.role == "assistant"):
        return text_of(served(blocks_of(step.content)))
    return source_text(step)


def own_text(step: Step) -> str:
    return str(step.arguments) if isinstance(step, Call) else cast(Turn | Message, step).text


def created_text(step: Step) -> str:
    """A call that does more than read may bring into being what it names."""
    return own_text(step) if isinstance(step, Call) and effect_of(step.name, step.arguments) != "read" else ""


def tool_text(tool: Tool) -> str:
    return f"{tool.description or ''}\n{json.dumps(tool.input_schema, ensure_ascii=False)}"


def served(content: list[Block]) -> list[Block]:
    """What the provider put into an answer: the results of its own tools, and its summary of earlier history."""
    return [block for block in content if (kind := block.get("type")) not in _OWN and str(kind).endswith(_SERVED)]


def hidden_in(step: Step) -> str | None:
    """What the model could read in this step and we cannot."""
    if isinstance(step, Result | Message) and has_media(step.content):
        return f"an image or document in {place_of(step)}"
    if isinstance(step, Turn | Message) and not isinstance(step.content, str):
        for block in served(step.content):
            if str(block.get("type")).startswith(("web_search", "file_search")):
                return f"pages that the provider read in turn {step.turn}"
            if block.get("type") == "compaction" and not block.get("content"):
                return "an encrypted summary of earlier history"
    return None


def kind_of(step: Step) -> Kind:
    if isinstance(step, Message | Decision):
        return "user" if getattr(step, "role", "user") == "user" else "system"
    return "system" if isinstance(step, Setup) else "created" if isinstance(step, Call) else "result"


def place_of(step: Step) -> str:
    if isinstance(step, Result):
        return f"the result of {step.name or 'a call'} in turn {step.turn}"
    if isinstance(step, Call):
        return f"its call to {step.name} in turn {step.turn}"
    if isinstance(step, Message):
        return f"the {step.role} message before turn {step.turn}"
    if isinstance(step, Decision):
        return f"the edit of a call in turn {step.turn}"
    return "the system prompt" if isinstance(step, Setup) else f"turn {step.turn}"


def json_path(text: str, span: tuple[int, int]) -> str | None:
    """Where the value at `span` stands, when the text is JSON."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    # The parser says where it is: a mark is put before the value, and then looked for.
    mark, start = "\ue000", span[0]
    number = re.compile(r"[\d.]+").match(text, start)
    attempts = [f"{text[:start]}{mark}{text[start:]}"]
    if number:
        attempts.append(f'{text[:start].removesuffix("-")}"{mark}"{text[number.end() :]}')
    for marked in attempts:
        try:
            paths = [path for path, _, leaf in leaves(json.loads(marked), "$") if mark in f"{path}{leaf}"]
        except (ValueError, RecursionError):
            continue
        if paths:
            before, is_key, after = paths[0].partition(mark)
            return before + re.split(r"[.\[]", after)[0] if is_key else before
    return None


def figure_in(text: str, amount: float) -> tuple[int, int] | None:
    return next((each.span() for each in FIGURE.finditer(text) if float(each[0].replace(",", "")) == amount), None)


def widened(text: str, span: tuple[int, int], value: str) -> tuple[int, int]:
    """The span with the marks that the value starts or ends with, such as `#`, when the text has them too."""
    start, end = span
    lead = len(value) - len(re.sub(r"^[^A-Za-z0-9]+", "", value))
    if start >= lead and text.startswith(value, start - lead):
        return start - lead, start - lead + len(value)
    return (start - 1, end) if text[start - 1 : start] == "#" else span


def holds_exactly(text: str, value: str) -> bool:
    """Whether the value stands in the text as it is or as JSON writes it, and not as part of a longer one."""
    for spelling in {value, json.dumps(value)[1:-1]} if value else ():
        start = text.find(spelling)
        while start >= 0:
            before, after = text[max(0, start - 2) : start], text[start + len(spelling) : start + len(spelling) + 2]
            if not _JOINED_BEFORE.search(before) and not _JOINED_AFTER.match(after):
                return True
            start = text.find(spelling, start + 1)
    return False
