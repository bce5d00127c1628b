"""What a benchmark of one task needs to know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

Source = Callable[[pd.DataFrame, int], Sequence[Any]]
"""The source library's call. It takes the table and a batch size, and gives each row's answer."""


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    table: Callable[[int], pd.DataFrame]
    """Makes this many rows of raw cells. They should all differ, since we run equal rows once."""
    rows: int
    """As many as the source takes about three seconds for."""
    quick_rows: int = 4
    ours: Any
    """An estimator that is not fitted, and can be pickled."""
    method: str = "transform"
    source: Callable[[], Source]
    """Loads the source's model."""
    difference: Callable[[Any, list[Any]], float]
    """Compares our result with the source's answers, and asserts what has to be equal."""
    tolerance: float = 1e-4
    batch_sizes: Sequence[int] = (1, 4, 16, 64)
    """The source gets the fastest of these."""
    lengths: Callable[[pd.DataFrame], Any] | None = None
    """Gives each row's length. The source then gets sorted rows, which spares it most padding."""
    target: float = 1.5
    limit_mib: int | None = 128
    """The memory limit, beyond the tokenizer. With None, the peak is measured without a limit."""


def characters(table: pd.DataFrame) -> np.ndarray:
    """Give the length of each row of a table of texts."""
    return table.map(len).sum(axis=1).to_numpy()


def largest_difference(ours: Any, theirs: Any) -> float:
    theirs = np.asarray(theirs, float)
    return float(np.abs(np.asarray(ours, float).reshape(theirs.shape) - theirs).max())
