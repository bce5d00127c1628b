"""The entries of ``outputs`` that ask for a task's finished answer, and not for a tensor."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from onnxtransform._core.errors import SchemaError, short
from onnxtransform._core.message import Parameter
from onnxtransform._core.spec import Spec


class TaskOutput(Spec):
    """The task finds it in ``choices.outputs``, in ``with_outputs`` and in ``fit``."""

    task_name: ClassVar[str]
    is_one_column: ClassVar[bool] = False
    """Whether its result is one column, which a dict may name."""

    def _without_classes(self) -> Self:
        """Give the same request with no class of the user's, which a pickle would only name."""
        return self


def task_output_in(outputs: Any) -> TaskOutput | None:
    """Find such an entry, which has to be the only one."""
    is_named = isinstance(outputs, Mapping)
    is_list = isinstance(outputs, list | tuple)
    entries = list(outputs.values() if is_named else outputs if is_list else [outputs])
    if (spec := next((each for each in entries if isinstance(each, TaskOutput)), None)) is None:
        return None
    if entries[1:] or (
        is_named and not (spec.is_one_column and isinstance(next(iter(outputs)), str))
    ):
        under_a_name = ", or under one name" * spec.is_one_column
        raise SchemaError(
            Parameter("outputs") + f"={short(outputs)} is not valid.",
            f"pass {type(spec).__name__} on its own{under_a_name}. "
            "Take any tensors in a second step.",
        )
    return spec
