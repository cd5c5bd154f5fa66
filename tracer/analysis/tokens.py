"""Token estimates, for where the API reports nothing finer than a whole request."""

from tracer.model import Content, has_media, text_of

_BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1600


def estimate(content: Content) -> int:
    text = text_of(content)
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    images = 0 if isinstance(content, str) else sum(has_media([block]) for block in content)
    return -(-size // _BYTES_PER_TOKEN) + images * _TOKENS_PER_IMAGE
