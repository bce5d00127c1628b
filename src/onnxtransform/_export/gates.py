"""Make a row fail by its category, on the way from a lookup to whatever reads it.

A native step folds such a gate into its table. A guard beside it would read the column a second
time, and the column could then not be fed as codes.
"""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import numpy_helper

from onnxtransform._core.types import FLOAT64, INT64, Array
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import ML
from onnxtransform._export.operations import apply_all
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder
from onnxtransform._model.guards import category_guard_name


def one_hot_matrix(add: Builder, codes: str, width: int, refuses: str | None) -> str:
    """A code outside the width gives zeros, or an error that names the column ``refuses``."""
    add.require(ML, 1)
    name = "" if refuses is None else add.fresh(category_guard_name(refuses))
    zeros = int(refuses is None)
    hot = add("OneHotEncoder", codes, name=name, domain=ML, cats_int64s=range(width), zeros=zeros)
    return add.reshape(hot, [-1, width])


class Gate:
    """Its nodes stay out of the model until a step refuses a code, which a later one may do too."""

    def __init__(self, add: Builder, column: str, codes: str, table: Array) -> None:
        """``table`` has the values for each code."""
        self._table, self._refused = table, np.zeros(len(table), INT64)
        mask = add.constant(self._refused)
        self._mask = add.graph.initializer[-1]
        one = one_hot_matrix(add, add("Gather", mask, codes), 1, column)
        self.checked = add("Mul", codes, add.cast(one, INT64))
        self.zeros = add("Sub", add.cast(one, FLOAT64), add.constant([[1.0]]))
        """The guard for a model that does not read the codes, such as trees that never split so."""
        self.codes = add("Identity", codes)
        self._switch = add.graph.node[-1]

    def refuse(
        self, refused: Array, guards: dict[str, tuple[str, ...]], path: tuple[str, ...]
    ) -> None:
        if refused.any():
            self._refused |= refused
            self._mask.CopyFrom(numpy_helper.from_array(self._refused, self._mask.name))
            self._switch.input[0] = self.checked
            guards.setdefault(self.zeros, path)

    def failing(self, feature: Feature, takes: Callable[[Array], Array]) -> Array:
        """The codes for which a feature of this gate's table has a number that is not taken."""
        values = self._table[:, feature.field.place].astype(FLOAT64)
        return ~takes(apply_all(feature.operations, values))


class SpareGate(Gate):
    """For a lookup whose readers fail on their own. Only its guard is ever used."""

    def __init__(self, add: Builder, column: str, codes: str, count: int) -> None:
        super().__init__(add, column, codes, np.zeros(count))
        self.checked = codes


def needless_guards(add: Builder, gates: Mapping[str, Gate], tensor: str) -> set[str]:
    """The guards of those gates through which the tensor is computed anyway."""
    wanted = {tensor}
    for node in reversed(add.graph.node) if gates else ():
        if not wanted.isdisjoint(node.output):
            wanted.update(protos.reads(node))
    return {gate.zeros for gate in gates.values() if gate.checked in wanted}
