"""Pydantic models that cost about what plain objects do. A long run makes and changes them by the hundred thousand."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from pydantic import BaseModel, ConfigDict

P = ParamSpec("P")
M = TypeVar("M", bound=BaseModel)
# Straight to the slots, since a frozen model refuses assignment.
_set_dict, _set_names, _set_extra, _set_private = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class Plain(BaseModel):
    """Assignment skips pydantic, which would only note that the field was set. So there are no private attributes."""

    model_config = ConfigDict(defer_build=True)

    # Python assigns at full speed only if both are its own.
    __setattr__, __delattr__ = object.__setattr__, object.__delattr__


def unchecked(model: Callable[P, M]) -> Callable[P, M]:
    """A constructor for values that are known to be of the right types: `model_construct`, at five times its speed.

    A field with a default factory must be given.
    """
    kind = cast(type[M], model)
    # Copies of an object's own dict share its keys, which takes a third of the memory.
    holder = type("Blank", (), {})()
    for name, field in kind.model_fields.items():
        setattr(holder, name, field.default)
    blank, names, new = vars(holder), set(kind.model_fields), object.__new__

    def make(**fields: Any) -> M:
        made = new(kind)
        _set_dict(made, blank | fields)
        _set_names(made, names)
        _set_extra(made, None)
        _set_private(made, None)
        return made

    return cast(Callable[P, M], make)
