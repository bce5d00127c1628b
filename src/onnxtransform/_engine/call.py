"""One call's table, and what the call does with missing values, warnings and the cache."""

from typing import NamedTuple

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.notices import Notices
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.reuse.options import CacheOptions
from onnxtransform._tables import Table


class Call(NamedTuple):
    table: Table
    columns: ColumnIndex
    """This finds the fitted columns in the table."""
    propagate: bool
    """Whether a null that an input cannot hold gives a null result, and not an error."""
    notices: Notices
    cache: CacheOptions | None = None
    beside: Reserve = Reserve()
    """The caller holds this much memory meanwhile."""
