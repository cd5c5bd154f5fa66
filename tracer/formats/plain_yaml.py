"""YAML as plain data: no tag runs code, and neither nesting nor aliases can exhaust the machine."""

from typing import Any

import yaml

from tracer.formats.nesting import DEEPEST, LimitError, too_deep

MOST_REPEATED = 10_000_000
"""How many characters and values aliases may add."""


class _Loader(yaml.CSafeLoader):
    pass


def _plain(loader: _Loader, _tag: str, node: Any) -> Any:
    """vcrpy tags some strings and tuples with their Python type. The tag is ignored."""
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    items = loader.construct_sequence(node, deep=True)
    return items[0] if len(items) == 1 and isinstance(items[0], str) else items


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _plain)


def load(text: str) -> Any:
    try:
        _check_shape(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}not YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise ValueError(f"not YAML ({getattr(error, 'reason', type(error).__name__)})") from None


def _check_shape(text: str) -> None:
    """Before loading, since libyaml recurses in C."""
    sizes: dict[str | None, int] = {}
    starts: list[tuple[str | None, int]] = []
    total = repeated = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value)
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            starts.append((event.anchor, total))
            sizes.pop(event.anchor, None)
            total += 1
            if len(starts) > DEEPEST:
                raise too_deep()
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = starts.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor, MOST_REPEATED + 1)  # an alias inside its own anchor has no end
            total, repeated = total + size, repeated + size
            if repeated > MOST_REPEATED:
                raise LimitError(f"its aliases repeat more than {MOST_REPEATED:,} characters, which is the limit")
