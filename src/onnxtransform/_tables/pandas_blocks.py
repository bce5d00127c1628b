"""Read a frame's columns from its block manager, which is private to pandas.

The public way builds a Series for each column, which for one row takes longer than the model. The
adapter falls back to it wherever the block manager does not behave as this module expects.
"""

from typing import Any

import numpy as np
import pandas as pd

from onnxtransform._core.types import Array


def numeric_matrix(frame: Any) -> Array | None:
    """The whole frame as a matrix, if it is stored as one."""
    manager = frame._mgr
    if len(blocks := manager.blocks) != 1:
        return None
    values = blocks[0].values
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return None
    order = manager.blklocs.tolist()
    return values.T if order == list(range(len(order))) else None


def column(frame: Any, position: int) -> Any:
    """A NumPy array or an extension array."""
    return frame._mgr.iget_values(position)


def behaves_as_expected() -> bool:
    whole = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]])
    mixed = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [3, 4]})
    try:
        matrix = numeric_matrix(whole)
        return (
            matrix is not None
            and matrix.tolist() == [[1, 2], [3, 4]]
            and numeric_matrix(mixed) is None
            and column(mixed, 2).tolist() == [3, 4]
        )
    except (AttributeError, LookupError, TypeError):
        return False


READABLE = behaves_as_expected()
