"""A model's fields as a msgspec struct, which C code fills and encodes, leaving out each default."""

from collections.abc import Callable, Collection
from operator import itemgetter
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
        texts = tuple(name for name, field in fields.items() if str in (field.annotation, *get_args(field.annotation)))
        return cls(defstruct(model.__name__, declared, omit_defaults=True, gc=False), itemgetter(*fields), texts)
