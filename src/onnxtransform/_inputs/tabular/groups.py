"""Tell from their names whether columns of single values come in groups, such as lags."""

import math
import re
from collections.abc import Hashable, Sequence

from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.message import Message, fix, option, spec_call

_WORDS = re.compile(r"\d+|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
_NUMBERS = re.compile(r"\d+")


def check_row_major(name: str, columns: Sequence[Hashable], shape: tuple[int, ...]) -> None:
    """Refuse to fill a row of this shape in row-major order if the names speak against that."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    if len(long) < 2 or not (sizes := _group_sizes(columns)):
        return
    size = max(sizes, key=lambda size: (len(columns) // size in shape, size))
    strides = {math.prod(shape[axis:]) for axis in long[1:]}
    count = len(columns) // size
    axes = [axis for axis in long if shape[axis] == count]
    # Names such as pixel_3_7 are positions. Words do not say which of two equal axes is theirs.
    are_positions = len({_NUMBERS.sub("", str(column)) for column in columns}) == 1
    if (size in strides or strides <= sizes) and (are_positions or len(axes) < 2):
        return
    given = fix(inputs={name: spec_call("Input", [...], column_axis=max(axes, default=long[0]))})
    hint = "put the columns in the row's row-major order, and confirm that with " + given + "."
    if axes and max(axes) != long[0]:
        hint = Message(
            "pass " + given + " to put the groups along that axis of a row. With ",
            option(column_axis=long[0]) + ", the columns fill the row in their own order.",
        )
    raise SchemaError(
        f"The columns for model input {name!r} come in {count} groups of {size}, which start at "
        f"{listing(columns[::size], 4)}, and it is not clear where those go in a row of shape "
        f"{shape}.",
        hint,
    )


def _group_sizes(columns: Sequence[Hashable]) -> set[int]:
    """Find each size that cuts the columns into runs, no two of which share the same words."""
    if not any(isinstance(column, str | tuple) for column in columns):
        return set()
    words, count = [frozenset(_WORDS.findall(str(column))) for column in columns], len(columns)

    def cuts_into_groups(size: int) -> bool:
        seen = set()
        for start in range(0, count, size):
            if (shared := frozenset.intersection(*words[start : start + size])) in seen:
                return False
            seen.add(shared)
        return True

    return {s for s in range(2, count // 2 + 1) if count % s == 0 and cuts_into_groups(s)}
