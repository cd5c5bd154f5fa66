"""The answer to "where did this value come from?"."""

from dataclasses import dataclass
from typing import Literal

from tracer.text import one_line

Kind = Literal[
    "system",  # the system prompt
    "user",  # a user's message
    "result",  # a tool's result
    "respelled",  # one of these three, in another spelling
    "compacted",  # one of these three, but it has since left the context
    "created",  # the model chose it as the name of something that it made
    "example",  # only a tool's definition
    "model",  # only the model's own words, or a result that echoes them
    "unknown",  # not in the text, but the model saw things that the trace cannot give
    "nowhere",
]

_PHRASES: dict[Kind, str] = {
    "system": "from {place}",
    "user": "from {place}",
    "result": "from {place}",
    "respelled": "respelled from {found} in {place}",
    "compacted": "from {place}, which had since left the context",
    "created": "chosen by the model in {place}",
    "example": "only from an example in {place}",
    "model": "only from the model's own words in {place}",
    "unknown": "cannot tell: it may be from {place}",
    "nowhere": "from nowhere",
}


@dataclass(frozen=True, slots=True)
class Near:
    """A value that the model was given, and that is close to one it was not."""

    value: str
    step: int
    differing: tuple[int, ...]
    """Offsets in this value where it departs from the other."""
    distance: int
    """How many slips apart they are, case and separators aside."""
    place: str


@dataclass(frozen=True, slots=True)
class Origin:
    value: str
    kind: Kind
    path: str = ""
    """Its place in the call's arguments, as `items[0].id`; empty in an answer."""
    step: int | None = None
    source_path: str | None = None
    """Its JSON path in the source, when the source is JSON."""
    span: tuple[int, int] | None = None
    """Its offsets in the source step's `text`, or in a setup step's `system`."""
    found: str | None = None
    """How the source spells it."""
    place: str = ""
    """The source in words."""
    nearest: tuple[Near, ...] = ()
    identifier: bool = False
    """Its job is to name something that exists, so it should have a source."""

    @property
    def unsourced(self) -> bool:
        """The model was never given it. That is false when we cannot tell."""
        return self.kind in ("example", "model", "nowhere")

    @property
    def invented(self) -> bool:
        return self.identifier and self.unsourced

    @property
    def is_slip(self) -> bool:
        """Whether a real value is one changed, added, dropped or swapped character away."""
        return any(near.distance == 1 for near in self.nearest)

    def describe(self) -> str:
        """One printable line, without the value itself."""
        text = _PHRASES[self.kind].format(place=self.place, found=self.found)
        if self.kind == "nowhere" and not self.identifier:
            text = "not in anything that the model was given"
        if self.source_path:
            text += f", at {self.source_path}"
        elif self.span and self.kind != "respelled":
            text += f", at character {self.span[0]:,}"
        if self.nearest:
            text += "; nearest: " + ", ".join(near.value for near in self.nearest)
        return one_line(text, 300)
