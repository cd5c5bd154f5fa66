"""A run as users get it: the model, plus conveniences that stand on the layers above it."""

from typing import Self

from tracer import model


class Run(model.Run):
    @classmethod
    def of(cls, run: model.Run) -> Self:
        return cls.model_construct(**vars(run))
