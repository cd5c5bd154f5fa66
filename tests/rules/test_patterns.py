import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.analysis.patterns import Phrases, _Lazy
from tracer.rules.registry import built_in_rules

built_in_rules()
NAMED = {
    f"{module}.{name}": value
    for module in sorted(sys.modules)
    if module.startswith(("tracer.rules", "tracer.analysis"))
    for name, value in vars(sys.modules[module]).items()
}
IN_USE = {name: value for name, value in NAMED.items() if isinstance(value, Phrases)}
ASCII = st.characters(codec="ascii")


def test_every_pattern_compiles():
    groups = [value.groups for value in NAMED.values() if isinstance(value, _Lazy)]
    assert len(groups) > 50 and len(IN_USE) > 10


@pytest.mark.parametrize("name", IN_USE)
@given(st.data())
def test_the_quick_engine_agrees_with_re(name, data):
    phrases = IN_USE[name]
    exact = re.compile(phrases.pattern)
    letters = ASCII | st.sampled_from(sorted({each for each in phrases.pattern if not each.isascii()} | {" "}))
    text = data.draw(st.from_regex(exact, alphabet=letters) | st.text(ASCII, max_size=30))
    if text.isascii() and not re.search("[\x1c-\x1f]|\n$", text):  # only `re` takes those for white space and an end
        assert phrases.occur_in(text) == bool(exact.search(text))
        assert phrases.sub("~", text) == exact.sub("~", text)


@pytest.mark.parametrize("text", ["é failed", "\ud83d failed", "→failed"])
def test_text_outside_ascii_hides_nothing(text):
    assert Phrases(r"\bfailed").search(text).span() == (len(text) - 6, len(text))
    assert Phrases(r"^\w+ \w+$").occur_in("schön übrig")
