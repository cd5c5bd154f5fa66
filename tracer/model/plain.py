"""Pydantic models that cost about what plain objects do. A long run makes and changes them by the hundred thousand."""

from collections.abc import Callable
from itertools import starmap
from typing import ParamSpec, TypeVar, cast

from pydantic import BaseModel, ConfigDict
from pydantic_core import PydanticUndefined

P = ParamSpec("P")
M = TypeVar("M", bound=BaseModel)
_MAKE = """def make(*, {parameters}):
    _made = _new(_kind)
    {assignments}
    return _made"""


class Plain(BaseModel):
    """Assignment skips pydantic, which would only note that the field was set. So there are no private attributes."""

    model_config = ConfigDict(defer_build=True)

    # Python assigns at full speed only if both are its own.
    __setattr__, __delattr__ = object.__setattr__, object.__delattr__


def unchecked(model: Callable[P, M]) -> Callable[P, M]:
    """A constructor for values that are known to be of the right types: `model_construct`, but far faster.

    Its source is made from the field names, as a dataclass's is. A field with a default factory must be given.
    """
    kind = cast(type[M], model)
    defaults = {name: each.default for name, each in kind.model_fields.items() if each.default is not PydanticUndefined}
    values = {name: name for name in kind.model_fields}
    parameters = ", ".join(f"{name}={name}" if name in defaults else name for name in values)
    values.update(__pydantic_fields_set__="_all", __pydantic_extra__="None", __pydantic_private__="None")
    assign = "_made.{} = {}" if issubclass(kind, Plain) else "_set(_made, {!r}, {})"
    scope = {
        **defaults,
        "_new": object.__new__,
        "_set": object.__setattr__,
        "_kind": kind,
        "_all": set(kind.model_fields),
    }
    exec(_MAKE.format(parameters=parameters, assignments="; ".join(starmap(assign.format, values.items()))), scope)
    return cast(Callable[P, M], scope["make"])
