"""Whatever a trace holds is shown as text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from tracer_tui.line import Piece, fit, shown, width_of
from tracer_tui.widgets.document import Document, wrap

from tests.tui.support import Script, finding, save, user_of
from tracer.analysis.detail_text import Section
from tracer.text import printable

HOSTILE = "[red]x[/ \x1b[2J\x1b]0;t\x07 \x9b1m \u202e \ud83d 漢字 👩‍👧 \ttab"
texts = st.text(st.sampled_from(list('ab  \n\r\t\x1b漢é\u0301\ud83d`#*{"')), max_size=200)


@given(texts, st.integers(12, 40))
def test_wrapping_loses_nothing_and_overflows_nowhere(text, width):
    spans = list(wrap(text, width))
    assert all(indent + cell_len(shown(text[start:end])) <= width for start, end, indent in spans)
    assert "".join("".join(text[start:end].split()) for start, end, _ in spans) == "".join(text.split())


@given(texts, st.sampled_from(["json", "markdown", "python", "bash", "no-such-language"]))
def test_highlighting_changes_no_text(text, language):
    def drawn(language):
        lines = Document(lambda: [Section("", text, language)], 30, None).lines(0, 500)
        return ["".join(piece.text for piece in line) for line in lines]

    assert drawn(language) == drawn(None)


@given(st.lists(texts, max_size=4), st.lists(texts, max_size=2), st.integers(0, 60))
def test_a_line_is_printable_and_exactly_as_wide_as_asked(left, right, width):
    line = fit(map(Piece, left), width, map(Piece, right))
    assert width_of(line) == width
    assert all(printable(piece.text) == piece.text and "\n" not in piece.text for piece in line)


@pytest.mark.parametrize("size", [(80, 24), (160, 50), (20, 6)])
async def test_markup_escapes_and_surrogates_on_every_screen(db, size):
    script = Script("odd", HOSTILE, tags={HOSTILE: HOSTILE}).turn(HOSTILE, (HOSTILE, {HOSTILE: HOSTILE}, HOSTILE, 1))
    run = script.turn(HOSTILE).run(finding("odd", "error", 3, 1, HOSTILE, evidence=[(1, HOSTILE)]))
    run.name = run.model = HOSTILE
    save(db, run, Script("other", day=-1).run())
    async with user_of(db, size=size) as user:
        for keys in ("k", "enter", "j", "2", "3", "5", "!", "L", "q = j enter", "q escape escape escape / r e d enter"):
            await user.press(keys)
            assert printable(user.sees) == user.sees
            assert size[0] < 80 or "[red]x[/ \\x1b[2J" in user.sees, keys


async def test_five_megabytes_on_one_line(db):
    script = Script("big").turn("", ("read_policy", {}, "x" * 5_000_000 + " needle-77421", 1))
    save(db, script.turn("", ("refund", {"order_id": "needle-77421"}, "Paid.", 1)).run())
    async with user_of(db, "big") as user:
        await user.press("g t s")
        assert "x" * 70 in user.sees
        assert user.screen.detail.document.reach(0) < 100
        await user.press("tab G")
        assert "needle-77421" in user.sees
        await user.press("t u")
        assert (user.step, user.inked("match")) == (4, ["needle-77421"])


async def test_json_is_highlighted_and_media_get_a_placeholder(db):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 40_000}}
    calls = [("a", {}, result, 1) for result in ([image], "\x00\x01binary", '{"total": 1.50}')]
    save(db, Script("media").turn("", *calls).run())
    async with user_of(db, "media") as user:
        await user.press("G")
        assert ('"total"' in user.inked("key"), user.inked("literal")) == (True, ["1.50"])
        await user.press("k")
        assert "[binary, 8 characters]" in user.sees
        await user.press("k")
        assert "[image, image/png, 30 kB]" in user.sees
        await user.press("5 z")
        assert '"data": "[30 kB]"' in user.sees
