"""OpenAI's `logprobs` spell an answer out again a token at a time, where no mask can be put. So they are dropped."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from tracer.model import Json
from tracer.record.secrets import Masker

T = TypeVar("T")

FIELD = re.compile(rb'"logprobs"\s*:\s*(?:\[\s*)?\{')
"""Finds some that are not empty, in JSON text."""
_WAYS_IN = ("choices", "output", "content", "response", "item", "part")


def masked(value: T, masker: Masker) -> T:
    """Like `masker.json`, for answers, stream events and messages. The `logprobs` go if there is a secret anywhere."""
    if masker.is_plainly_clean(value):
        return value
    result = masker.json(value)
    if any(_holders(value)) and (result is not value or spell_a_secret(value, masker)):
        return cast(T, _dropped(result))
    return result


def spell_a_secret(value: Any, masker: Masker) -> bool:
    """They can hold more than the answer does, such as hidden reasoning. In a stream, the choices take turns."""
    by_choice: dict[str, list[str]] = defaultdict(list)
    for holder in _holders(value):
        by_choice[str(holder.get("index"))] += _tokens(holder["logprobs"])
    texts = ["".join(tokens) for tokens in by_choice.values()]
    return masker.json(texts) is not texts


def _holders(value: Any) -> Iterator[Json]:
    if isinstance(value, list):
        for each in value:
            yield from _holders(each)
    elif isinstance(value, dict):
        if _has_some(value):
            yield value
        yield from _holders([value[key] for key in _WAYS_IN if key in value])


def _has_some(fields: Json) -> bool:
    return isinstance(found := fields.get("logprobs"), dict | list) and bool(found)


def _tokens(value: Any) -> Iterator[str]:
    """Some servers give a plain list of `tokens`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _tokens(each)
    elif isinstance(value, dict):
        yield from _tokens([value.get(key) for key in ("token", "tokens", "content", "refusal")])


def _dropped(value: Any) -> Any:
    if isinstance(value, list):
        return [_dropped(each) for each in value]
    if not isinstance(value, dict):
        return value
    emptied = {"logprobs": type(value["logprobs"])()} if _has_some(value) else {}
    return {**value, **{key: _dropped(value[key]) for key in _WAYS_IN if key in value}, **emptied}
