"""Highlighting, a token at a time."""

from collections.abc import Iterator

from tracer.analysis.detail_text import Mark

_LONGEST = 100_000
_START_OF_LONGER = 15_000
_INKS = {
    "Name.Tag": "key",
    "Name.Function": "accent",
    "Name.Class": "accent",
    "Name.Builtin": "key",
    "Literal.String": "value",
    "Literal.Number": "literal",
    "Keyword": "literal",
    "Operator.Word": "literal",
    "Comment": "quiet",
    "Punctuation": "quiet",
    "Generic.Heading": "strong accent",
    "Generic.Subheading": "strong accent",
    "Generic.Strong": "strong",
    "Generic.Emph": "italic",
    "Generic.Inserted": "added",
    "Generic.Deleted": "removed",
    "Generic.Error": "error",
    "Generic.Traceback": "quiet",
}


def syntax_marks(text: str, language: str) -> Iterator[Mark]:
    """Of a very long text only the first screens are marked, since one token can be as long as the text."""
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        return
    # Lexers report wrong offsets inside embedded code, so these are counted here.
    place, stop = 0, _LONGEST if len(text) <= _LONGEST else _START_OF_LONGER
    for _, token, value in lexer.get_tokens_unprocessed(text[:stop] + "\n"):
        ink = _INKS.get(".".join(token[:2])) or _INKS.get(".".join(token[:1]), "")
        yield Mark(place, place := place + len(value), ink)
