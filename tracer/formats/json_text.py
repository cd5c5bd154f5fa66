"""JSON as the exports write it."""

import json
import re
from typing import Any

# JSON allows these bare, but a terminal obeys the C1 controls, and many readers of JSON Lines break at the others.
_UNSAFE = re.compile("[\x80-\x9f\u2028\u2029]")


def dumps(value: Any, **layout: Any) -> str:
    """As `json.dumps`, but NaN and the infinities, which JSON lacks, become null, as they do in the database."""
    try:
        return json.dumps(value, allow_nan=False, **layout)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), **layout)


def document(value: Any, **layout: Any) -> bytes:
    """UTF-8 that ends in a newline. `layout` goes to `json.dumps`."""
    text = dumps(value, ensure_ascii=False, **layout)
    if not text.isascii():
        text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode(errors="backslashreplace") + b"\n"
