"""Token estimates, for where the API reports nothing finer than a whole request."""

from tracer.model import Content, text_of
from tracer.model.content import count_media

_BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1600


def estimate(content: Content) -> int:
    if not isinstance(content, str):
        if len(content) != 1 or content[0].get("type") != "text":
            return estimate(text_of(content)) + count_media(content) * _TOKENS_PER_IMAGE
        content = str(content[0].get("text") or "")
    return tokens_in(len(content) if content.isascii() else len(content.encode(errors="replace")))


def tokens_in(size: int) -> int:
    """Of so many bytes of text."""
    return -(-size // _BYTES_PER_TOKEN)
