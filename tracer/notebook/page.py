"""The stepper as one HTML file that loads nothing, and needs none of the notebook libraries to write."""

import hashlib
import math
from base64 import b64encode
from collections.abc import Sequence
from html import escape

import msgspec

from tracer.model import Json, Run, Steps
from tracer.notebook.assets import script, styles
from tracer.notebook.displays import run_html
from tracer.notebook.inspector import LISTS, PAGE_SIZE, Inspector, among
from tracer.store.search import words_of
from tracer.text import one_line, printable


def page(run: Run, family: Sequence[Run] = ()) -> str:
    """`family` holds the runs of its sub-agents, and of theirs."""
    code, css = script("page"), styles()
    policy = (
        f"default-src 'none'; script-src {_hash(code)}; style-src {_hash(css)}; base-uri 'none'; form-action 'none'"
    )
    # Without a "<", nothing in the data can end its element or open a comment.
    data = (
        msgspec.json.encode(_answers(run, [each for each in family if each.id != run.id]))
        .decode()
        .replace("<", "\\u003c")
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(one_line(run.name))} · tracer</title>
<style>{css}</style>
</head>
<body class="tr-page">
<noscript>{run_html(run)}</noscript>
<script type="application/json" id="run">{data}</script>
<script type="module">{code}</script>
</body>
</html>
"""


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _answers(run: Run, family: Sequence[Run]) -> Json:
    """All that the stepper could ask. A section or text that several steps share is written once."""
    # Every step will be read, some several times.
    run = run.model_copy(update={"steps": Steps(step.model_copy() for step in run.steps)})
    inspector = Inspector(run, among(family))
    sections: dict[bytes, int] = {}
    texts: dict[str, int] = {}
    details, words, values = [], [], []
    for step in run.steps:
        inspector.trace(step.index)
        details.append(detail := inspector.detail(step.index))
        detail["sections"] = [sections.setdefault(msgspec.json.encode(e), len(sections)) for e in detail["sections"]]
        words.append(texts.setdefault(printable(words_of(step)), len(texts)))
        values.append(texts.setdefault(inspector.value(step.index), len(texts)))
    return {
        "overview": {**inspector.overview(), "is_long": False},
        "children": [_answers(child, family) for child in inspector.children],
        "rows": [row for page in range(math.ceil(len(details) / PAGE_SIZE)) for row in inspector.rows(page)],
        "steps": {name: inspector.steps(name) for name in (*LISTS, "findings")},
        "chart": inspector.chart(),
        "details": details,
        "sections": list(map(msgspec.Raw, sections)),
        "texts": list(texts),
        "words": words,
        "values": values,
    }
