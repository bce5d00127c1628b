"""The closed list of an estimator's parameters, which a converter is held to."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._core.errors import short
from onnxtransform._export.step import Declined

ANY = (object,)
"""The values of a parameter that the converter reads, and follows whatever it is."""


class Parameters:
    """``harmless`` has, between spaces, the names of those that only steer training.

    Their effect is all in the fitted state. Each keyword is a parameter that acts on predictions,
    with the values that the converter handles. A class among them stands for all its instances.
    """

    def __init__(self, harmless: str = "", /, **handled: tuple[Any, ...]) -> None:
        self.harmless, self.handled = frozenset(harmless.split()), handled

    def __or__(self, other: "Parameters") -> "Parameters":
        harmless = " ".join(self.harmless | other.harmless)
        return Parameters(harmless, **(self.handled | other.handled))

    def __contains__(self, name: str) -> bool:
        return name in self.harmless or name in self.handled

    def check(self, given: Mapping[str, Any]) -> None:
        """Decline a parameter or a value that is not on the list."""
        for name, value in given.items():
            if name not in self:
                raise Declined(f"its parameter {name}={short(value)} is not known to to_onnx")
            values = self.handled.get(name, ANY)
            if not any(_matches(value, each) for each in values):
                choices = " or ".join(map(_described, values))
                raise Declined(
                    f"no converter handles {name}={short(value)}", f"train with {name}={choices}"
                )


def _matches(value: Any, listed: Any) -> bool:
    if isinstance(listed, type):
        return isinstance(value, listed)
    return value is listed or (getattr(value, "ndim", 0) == 0 and bool(value == listed))


def _described(listed: Any) -> str:
    return f"any {listed.__name__}" if isinstance(listed, type) else repr(listed)
