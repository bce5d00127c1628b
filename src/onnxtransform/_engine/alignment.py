"""Split an output of one run into a cell per row, or refuse if it does not line up."""

from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.errors import ExecutionError, counted
from onnxtransform._core.message import TENSOR, InPython, Message, option, spec_call
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import Array, OptionalType, TensorType, has_shape


def split_rows(output: OutputColumn, value: Any, count: int) -> Any:
    """Give an array whose first axis runs over the ``count`` rows, or a list of cells."""
    kind = output.type
    if not isinstance(kind, TensorType):
        if isinstance(kind, OptionalType) and output.row_axis is not None:
            inner = replace(output, type=kind.element)
            return [None] if value is None else [split_rows(inner, value, count)[0, ...]]
        cells = [value] if output.row_axis is None else value
        if output.row_axis is not None and len(cells) != count:
            raise _misaligned(output, f"{len(cells)} items", count)
        return cells
    assert kind.shape is not None
    axis = output.row_axis
    if axis is None:
        cells, count = value[None], 1
    else:
        cells = np.moveaxis(value, axis, 0) if 0 < axis < value.ndim else value
    wanted: tuple[Any, ...] = (count, *kind.shape)
    if cells.shape == wanted or (not output.reshape and has_shape(cells.shape, wanted)):
        return cells
    # Squeeze also drops the batch axis when there is one row.
    squeezed = count == 1 and has_shape(_without_ones(value.shape), _without_ones(wanted))
    if squeezed or (output.reshape and (count == 1 or len(cells) % count == 0)):
        try:
            return (value if squeezed else cells).reshape(_filled(wanted, value.shape, squeezed))
        except ValueError:
            pass
    raise _misaligned(output, f"shape {value.shape}", count)


def trimmed(output: OutputColumn, cells: Array, length: int) -> Array:
    """Cut the padding off the cells."""
    axes = range(cells.ndim - 1)
    return cells[:, *(slice(length if axis in output.padded_axes else None) for axis in axes)]


def _without_ones(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(size for size in shape if size != 1)


def _filled(wanted: tuple[Any, ...], shape: tuple[int, ...], squeezed: bool) -> list[int]:
    if not squeezed:
        return [-1 if size is None else size for size in wanted]
    sizes = iter(_without_ones(shape))
    return [1 if size == 1 else next(sizes) for size in wanted]


def _misaligned(output: OutputColumn, found: str, count: int) -> ExecutionError:
    return ExecutionError(
        f"output {output.name!r} has {found} for {counted(count, 'row')}, but one row "
        f"should give {output.type}.",
        Message(
            "describe it with ",
            spec_call("Output", TENSOR, shape=..., row_axis=...),
            InPython(" in outputs") + ". With " + option(row_axis=None),
            ", each row is run alone and gets the whole tensor.",
        ),
    )
