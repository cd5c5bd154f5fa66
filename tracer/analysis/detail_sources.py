"""Where a step's values came from, in words and as places to go."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tracer.analysis.detail_text import Section, Writer
from tracer.model import Decision, Finding, Result, Step
from tracer.text import one_line

if TYPE_CHECKING:
    from tracer.analysis.provenance import Near, Origin

_MOST_SHOWN = 30


class Lead(NamedTuple):
    """A step that explains another, and the value to look for in it."""

    step: int
    value: str | None
    about: str
    """A few printable words on what lies there."""


def leads(step: Step, origins: Sequence["Origin"], findings: Iterable[Finding] = ()) -> list[Lead]:
    """The most telling first: what an invented ID resembles, then sources, then the step's call and evidence."""
    found = []
    for origin in _telling(origins):
        found += [Lead(near.step, near.value, f"nearest: {one_line(near.value, 24)}") for near in origin.nearest]
        if origin.step is not None:
            about = f"{'first sight' if origin.unsourced else 'source'} of {one_line(origin.value, 24)}"
            found.append(Lead(origin.step, origin.found or origin.value, about))
    if isinstance(step, Result | Decision) and step.call_step is not None:
        found.append(Lead(step.call_step, None, "its call"))
    seen = {step.index, *(lead.step for lead in found)}
    evidence = dict.fromkeys(each.step for finding in findings for each in finding.evidence if each.step not in seen)
    return found + [Lead(place, None, f"evidence at step {place}") for place in evidence if place is not None]


def origin_sections(origins: Sequence["Origin"]) -> Iterator[Section]:
    writer, shown = Writer(), _telling(origins)
    for origin in shown[:_MOST_SHOWN]:
        writer.line(one_line(origin.value, 60), "error" if origin.invented else "value").add("  ")
        if origin.invented:
            writer.add("invented: ", "error")
        nowhere = origin.kind == "nowhere"
        writer.add(
            "the model was never given it" if nowhere else origin.describe().partition("; nearest: ")[0], "quiet"
        )
        if origin.step is not None:
            writer.add(" · ", "quiet").add(f"step {origin.step}", "source", origin.step)
        for near in origin.nearest:
            _nearest(writer, near)
    if len(shown) > _MOST_SHOWN:
        writer.line(f"and {len(shown) - _MOST_SHOWN:,} more", "quiet")
    if shown:
        yield writer.section("Where the values came from")


def _telling(origins: Sequence["Origin"]) -> list["Origin"]:
    """Free text that the model wrote has no source, and needs none."""
    kept = [
        each for each in origins if each.identifier or each.nearest or not (each.unsourced or each.kind == "unknown")
    ]
    return sorted(kept, key=lambda origin: (not origin.invented, not origin.identifier))


def _nearest(writer: Writer, near: "Near") -> None:
    writer.line()
    for place, character in enumerate(near.value):
        writer.add(character, "differs" if place in near.differing else "value")
    writer.add(f"  nearest real one, in {near.place} · ", "quiet").add(f"step {near.step}", "source", near.step)
