"""Find the class or the target that ``target`` names, and the score that explains it."""

import numbers
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.errors import SchemaError, listing, short
from onnxtransform._core.message import InPython, Message
from onnxtransform._core.types import Array
from onnxtransform._graph.shares import not_additive
from onnxtransform._model.additive import PROBABILITY
from onnxtransform._tasks.contributions.sums import Sums


def target_position(target: Any, classes: Sequence[Any] | None, count: int) -> int | None:
    """Find a class, or else one of ``count`` targets. None means each row's predicted class."""
    if classes is None:
        return _position_among(target, count)
    if target is None:
        return None if len(classes) > 2 else len(classes) - 1
    return _class_position(target, classes)


def _class_position(target: Any, classes: Sequence[Any]) -> int:
    """The shell gives every class as text, so that matches too."""
    if isinstance(target, Hashable) and not getattr(target, "ndim", 0):
        for names in list[Sequence[Any]]([classes, [*map(str, classes)]]):
            if target in names:
                return names.index(target)
    raise SchemaError(
        target_option(target) + " is not a class of the model.", f"choose from {listing(classes)}."
    )


def _position_among(target: Any, count: int) -> int:
    if target is None and count > 1:
        raise SchemaError(
            f"The model has {count} targets, and contributions explain one.",
            "pass its position, as in " + target_option(0) + ".",
        )
    if target is None:
        return 0
    is_number = isinstance(target, numbers.Integral | str)
    if is_number and str(target) in map(str, range(count)):
        return int(target)
    raise SchemaError(
        target_option(target) + " is not valid.",
        f"pass the position of one of the model's targets, from 0 to {count - 1}.",
    )


def scores_for(target: int | None, sums: Sums, classes: Sequence[Any]) -> tuple[Array, int, Array]:
    """Give the scores that a row may be explained by, their sign, and their signed biases."""
    scored = sums.classes or tuple(range(len(sums.bias)))
    if target == 0 and scored == (1,) and len(classes) == 2:
        return np.zeros(1, int), -1, (sums.sums_to == PROBABILITY) - sums.bias
    wanted = range(len(classes)) if target is None else [target]
    for position in wanted:
        if position not in scored:
            raise not_additive(
                f"it has no score of its own for the class {classes[position]!r}",
                "pass another class as " + target_option(...),
            )
    places = np.array([scored.index(position) for position in wanted])
    return places, 1, sums.bias[places]


def target_option(value: Any) -> Message:
    shown = "..." if value is ... else short(value)
    return InPython(f"target={shown}", f"--target {shown}")
