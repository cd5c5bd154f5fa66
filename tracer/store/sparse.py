"""A model's fields as a msgspec struct, which C code fills and encodes, leaving out each default."""

from collections.abc import Callable, Collection
from operator import itemgetter
from types import UnionType
from typing import Any, NamedTuple, Self, get_args

from msgspec import defstruct
from pydantic import BaseModel

from tracer.model import Json


class Sparse(NamedTuple):
    struct: Callable[..., Any]
    values_of: Callable[[Json], tuple[Any, ...]]
    """The struct's arguments, from a model's `vars`."""
    texts: tuple[str, ...]
    """The fields that can hold any text."""

    @classmethod
    def of(cls, model: type[BaseModel], without: Collection[str] = ()) -> Self:
        fields = {name: field for name, field in model.model_fields.items() if name not in without}
        declared = [
            (name, Any, None if field.is_required() else field.get_default(call_default_factory=True))
            for name, field in fields.items()
        ]
        texts = tuple(name for name, field in fields.items() if _may_be_text(field.annotation))
        return cls(defstruct(model.__name__, declared, omit_defaults=True, gc=False), itemgetter(*fields), texts)


def _may_be_text(annotation: Any) -> bool:
    return str in get_args(annotation) if isinstance(annotation, UnionType) else annotation is str
