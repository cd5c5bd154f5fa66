from functools import lru_cache

from tracer.analysis.effects import word_set, words_of
from tracer.model import Evidence, Setup, Tool
from tracer.rules._calls import listed
from tracer.rules.base import Rule
from tracer.rules.checker import Checker
from tracer.text import one_line, plural

_LONGEST_COMPARED = 400
_FILLER = word_set(
    """a an the this that it of for to from in on by with and or about some any given specified provided use used do
    does up tool function helper utility handle process perform thing stuff data info information operation various"""
)
_SAME_AS_GET = word_set("fetch retrieve return find lookup look search query read")
_SELF_DESCRIBING = ("description", "enum", "const", "$ref", "properties", "examples")


class ToolDesign(Rule):
    """Tool definitions that leave the model guessing.

    ## What it flags

    - A description that is missing, or says nothing that the tool's name does not.
    - Two tools whose descriptions say the same.
    - A parameter with no description, no `enum` and no mention in the tool's description.

    Each of the three is one note a run. A provider's own tools are left alone.

    ## Why it matters

    The definitions are all that the model knows of your tools. Many wrong tools, invented IDs and invalid arguments
    start with one that does not say when to use the tool, or where a value comes from.

    ## Example

        get_order: "Gets an order."    with a parameter `ref` that has only a type

    ## How to fix it

    Say what the tool does, what it returns, and when to use it and not its neighbour. For each parameter give the
    format and the source: "An order id such as ORD-1, from lookup_customer."
    """

    name = "tool-design"
    severity = "note"

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.seen: set[str] = set()
        self.by_meaning: dict[frozenset[str], Tool] = {}

    def on_setup(self, setup: Setup) -> None:
        tools = [tool for tool in setup.tools or () if _is_defined(tool) and tool.name not in self.seen]
        self.seen.update(tool.name for tool in tools)
        vague, alike = [], []
        for tool in tools:
            meaning = _meaning(tool.description or "")
            if meaning <= _meaning(tool.name):
                vague.append(tool)
            elif (twin := self.by_meaning.setdefault(meaning, tool)) is not tool:
                alike.append((twin, tool))
        if vague:
            message = f"No description, or none that adds to the name: {listed([tool.name for tool in vague])}."
            fix = "Say what each tool does, what it returns and when to use it."
            self._note(setup, "vague", message, fix, [tool for tool in vague if tool.description])
        if alike:
            message = f"Described alike: {listed([f'{first.name} and {second.name}' for first, second in alike])}."
            fix = "Merge the tools, or say in each description when to use the other."
            self._note(setup, "overlapping", message, fix, list(alike[0]))
        if bare := [f"{tool.name}.{name}" for tool in tools for name in _undescribed(tool)]:
            message = f"{plural(len(bare), 'parameter')} without a description: {listed(bare)}."
            self._note(setup, "undescribed", message, "Give each its format, and say where its value comes from.", [])

    def _note(self, setup: Setup, kind: str, message: str, fix: str, quoted: list[Tool]) -> None:
        evidence = [Evidence(text=f'{tool.name}: "{one_line(tool.description or "")}"') for tool in quoted[:3]]
        self.report(setup, message, fix, value=kind, evidence=evidence, group=kind)


def _is_defined(tool: Tool) -> bool:
    """A provider's own tools need no description, and some sources give only names."""
    return tool.input_schema is not None or bool(tool.description and tool.type is None)


@lru_cache(maxsize=4096)
def _meaning(text: str) -> frozenset[str]:
    """The words that carry it. Long text, or text in another script, is only ever equal to itself."""
    if len(text) > _LONGEST_COMPARED or not text.isascii():
        return frozenset([text])
    words = (word for word in words_of(text) if word not in _FILLER)
    stems = (word.removesuffix("es" if word.endswith(("ches", "sses")) else "s") for word in words)
    return frozenset("get" if stem in _SAME_AS_GET else stem for stem in stems) - _FILLER


def _undescribed(tool: Tool) -> list[str]:
    properties = (tool.input_schema or {}).get("properties")
    if not isinstance(properties, dict):
        return []
    bare = [name for name, schema in properties.items() if isinstance(schema, dict) and not _describes(schema)]
    prose = _spaced(tool.description or "") if bare else ""
    return [name for name in bare if _spaced(name) not in prose]


@lru_cache(maxsize=4096)
def _spaced(text: str) -> str:
    return f" {' '.join(words_of(text))} "


def _describes(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    if any(schema.get(keyword) for keyword in _SELF_DESCRIBING):
        return True
    choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    return any(map(_describes, choices if isinstance(choices, list) else [schema.get("items")]))
