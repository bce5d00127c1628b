"""Give a graph's matrices the form in which the source returns its result."""

import importlib
import itertools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxtransform._core.columns import Block, Piece
from onnxtransform._core.types import Array, DType
from onnxtransform._tables import read_table, table_class


class UnknownForm(Exception):
    """The source's result is of a kind that is not made here. The argument is the reason."""


@dataclass(frozen=True)
class ResultForm:
    container: str
    """"array", "list" (of a matrix for each target), "pandas" or a class of SciPy's."""
    runs: list[tuple[DType, int]]
    """The type and the number of each run of columns."""
    is_vector: bool = False
    names: list[Any] | None = None
    keeps_index: bool = False
    classes: Array | None = None
    """If the graph gives positions, these are the labels, one target's after another's."""
    starts: Array | None = None
    """The position at which each target's labels start."""

    @classmethod
    def of(cls, result: Any, X: Any, classes: Any = None) -> Self:
        """``result`` is the source's for X. ``classes`` are given if it holds labels."""
        if type(result) is np.ndarray and result.ndim in (1, 2):
            runs = [(result.dtype, result[:1].size)]
            if classes is not None:
                return cls("array", runs, result.ndim == 1, **_labels(classes, result.dtype))
            form = cls("array", runs, result.ndim == 1)
        elif type(result) is list and all(type(each) is np.ndarray for each in result):
            form = cls("list", [(each.dtype, each.shape[1]) for each in result])
        elif hasattr(result, "tocsr"):
            if classes is None:
                raise UnknownForm("its result is a sparse matrix, which it makes sooner itself")
            return cls(type(result).__name__, [(result.dtype, result.shape[1])])
        elif type(result).__module__.startswith("polars"):
            raise UnknownForm("its result is of Polars, which tells nulls from NaN")
        elif hasattr(result, "iloc") and result.ndim == 2 and classes is None:
            runs = [(dtype, len(list(run))) for dtype, run in itertools.groupby(result.dtypes)]
            keeps = hasattr(X, "iloc") and result.index.equals(X.index)
            if not (keeps or result.index.tolist() == list(range(len(result)))):
                raise UnknownForm("its result has an index of its own")
            if any(result.columns.names) or result.columns.nlevels > 1:
                raise UnknownForm("the index of its result's columns has names or levels")
            form = cls("pandas", runs, False, list(result.columns), keeps)
        else:
            raise UnknownForm(f"its result is a {type(result).__name__}")
        if not all(isinstance(each, np.dtype) and each.kind in "biuf" for each, _ in form.runs):
            raise UnknownForm("its result is not all plain numbers, and Python has to build it")
        return form

    def result(self, matrices: list[Array], X: Any) -> Any:
        if self.classes is not None:
            (positions,) = matrices
            labels = self.classes.take(
                positions if self.starts is None else positions + self.starts
            )
            return labels[:, 0] if self.is_vector else labels
        if self.container == "array":
            values = _in_type(
                matrices[0] if len(matrices) == 1 else np.hstack(matrices), self.runs[0][0]
            )
            return values[:, 0] if self.is_vector else values
        parts = self._parts(matrices)
        if self.container == "list":
            return parts
        library = table_class(self.container)
        if library is None or self.names is None:
            return getattr(importlib.import_module("scipy.sparse"), self.container)(parts[0])
        names = iter(self.names)
        blocks: list[Piece] = [Block([next(names) for _ in part.T], part) for part in parts]
        return library.build(blocks, read_table(X if self.keeps_index else parts[0]))

    def _parts(self, matrices: list[Array]) -> list[Array]:
        """Cut the matrices into the runs. No run lies across two, unless its types differ."""
        ends = np.cumsum([each.shape[1] for each in matrices]).tolist()
        parts, start = [], 0
        for dtype, count in self.runs:
            own = [
                matrix[:, max(start - first, 0) : start + count - first]
                for matrix, first, end in zip(matrices, [0, *ends], ends, strict=False)
                if first < start + count and start < end
            ]
            parts.append(_in_type(own[0] if len(own) == 1 else np.hstack(own), dtype))
            start += count
        return parts


def _in_type(values: Array, dtype: DType) -> Array:
    """Integers that have a null or a fraction among them stay floats, as they do in the source."""
    if values.dtype.kind != "f" or dtype.kind == "f":
        return values.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        whole = values.astype(dtype)
    return whole if (whole == values).all() else values


def _labels(classes: Any, dtype: DType) -> dict[str, Any]:
    targets = classes if isinstance(classes, list) and np.ndim(classes[0]) else [classes]
    labels = np.concatenate(targets)
    starts = np.cumsum([0, *map(len, targets[:-1])]) if targets[1:] else None
    # Texts keep their own length, since a sample need not have the longest.
    return {"classes": labels.astype(str if dtype.kind == "U" else dtype), "starts": starts}
