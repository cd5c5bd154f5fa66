"""Telling a failed result from its text, for sources that set no error flag."""

import re

_FAILURE = re.compile(r'\s*(?:\{\s*"error"\s*:\s*["{]|error\b|traceback \(most recent call last\))', re.IGNORECASE)


def looks_failed(text: str) -> bool:
    return _FAILURE.match(text) is not None
