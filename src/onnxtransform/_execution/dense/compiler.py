"""Turn values into the registers and instructions that native/ops/dense.h describes."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.dense.layers import FirstLayer, Layer
from onnxtransform._execution.dense.values import SCORES, Value

_FIRST_PRODUCT, _PRODUCT, _MAP, _COPY, _SOFTMAX, _BEST = range(6)
_READ, _CUT, _COMBINE, _SUM, _LARGEST = range(6, 11)
_KINDS = {"Concat": _COPY, "Softmax": _SOFTMAX, "ArgMax": _BEST, "Slice": _CUT}
_KINDS |= {"ReduceSum": _SUM, "ReduceMax": _LARGEST}
_FUNCTIONS = {"Add": 0, "Sub": 0, "Mul": 1, "Neg": 1, "Div": 2, "Log": 6, "SubtractFrom": 8}
_FUNCTIONS |= {"Greater": 9, "Reciprocal": 10, "Exp": 11, "Tanh": 12, "Relu": 13}
_FUNCTIONS |= {"GreaterOrEqual": 4}
_COMBINATIONS = {"Add": 0, "Mul": 1, "Div": 2, "Sub": 8}


class Instruction(NamedTuple):
    kind: int
    source: int
    target: int
    place: int = 0
    function: int = 0
    operands: Array = np.zeros(0)


class Compiler:
    """With ``folds``, scalings and further products go into the weights, and round otherwise."""

    def __init__(
        self,
        wanted: Sequence[Value],
        constant: Callable[[str], Array],
        read_features: Callable[[Array], FirstLayer],
        folds: bool,
    ) -> None:
        self._constant, self._read_features, self._folds = constant, read_features, folds
        self._uses, pending = Counter[Value](), list(wanted)
        while pending:
            self._uses[value := pending.pop()] += 1
            pending += value.inputs if self._uses[value] == 1 else ()
        self._done: dict[Value, int] = {}
        self.registers: list[tuple[int, bool]] = []
        self.instructions: list[Instruction] = []
        self.first = FirstLayer([], [], [])
        self.results = [*map(self._register_of, wanted)]

    def _register_of(self, value: Value) -> int:
        if value not in self._done:
            self._done[value] = self._finished(self._compiled(value), value)
        return self._done[value]

    def _compiled(self, value: Value) -> Layer | int:
        """A layer stays open for as long as only one value goes on from it."""
        if value.operator == SCORES:
            self.instructions.append(Instruction(_READ, 0, target := self._new_register(value)))
            return target
        if not value.inputs:
            return Layer(self._constant(value.constant), np.zeros(value.width), None)
        before = value.inputs[0]
        if value.operator == "Concat" or value.inputs[1:] or self._uses[before] > 1:
            return self._computed(value, [*map(self._register_of, value.inputs)], in_place=False)
        earlier = self._compiled(before)
        if isinstance(earlier, Layer) and (joined := self._joined(earlier, value)):
            return joined
        return self._computed(value, [self._finished(earlier, before)], in_place=True)

    def _joined(self, layer: Layer, value: Value) -> Layer | None:
        match "" if layer.relu else value.operator:
            case "Relu":
                return layer._replace(relu=True)
            case "Add" | "Sub" if self._folds or not layer.biases.any():
                return layer._replace(biases=layer.biases + self._operands(value))
            case "Mul" | "Neg" if self._folds:
                return layer.scaled(self._operands(value))
            case "Div" if self._folds:
                return layer.scaled(1 / self._operands(value))
            case "MatMul" if self._folds:
                return layer.times(self._constant(value.constant))
        return None

    def _operands(self, value: Value) -> Array:
        given = self._constant(value.constant).ravel() if value.constant else np.ones(1)
        return np.resize(-given if value.operator in ("Sub", "Neg") else given, value.width)

    def _computed(self, value: Value, sources: list[int], in_place: bool) -> Layer | int:
        if value.operator == "MatMul":
            return Layer(self._constant(value.constant), np.zeros(value.width), sources[0])
        if sources[1:] and (function := _COMBINATIONS.get(value.operator)) is not None:
            self.instructions.append(
                Instruction(_COPY, sources[0], target := self._new_register(value))
            )
            self.instructions.append(Instruction(_COMBINE, sources[1], target, 0, function))
            return target
        if (function := _FUNCTIONS.get(value.operator)) is not None:
            target = sources[0] if in_place else self._new_register(value)
            operands = self._operands(value)
            self.instructions.append(Instruction(_MAP, sources[0], target, 0, function, operands))
            return target
        kind, target, place = _KINDS[value.operator], self._new_register(value), value.start
        for source in sources:
            self.instructions.append(Instruction(kind, source, target, place))
            place += self.registers[source][0]
        return target

    def _finished(self, layer: Layer | int, value: Value) -> int:
        if isinstance(layer, int):
            return layer
        kind, weights = _PRODUCT, [layer.weights.T]
        if layer.source is None:
            first = self._read_features(layer.weights)
            kind, weights, self.first = _FIRST_PRODUCT, first.weights, first._replace(weights=[])
        operands = np.concatenate([each.ravel() for each in (layer.biases, *weights)])
        target, function = self._new_register(value), _FUNCTIONS["Relu" if layer.relu else "Add"]
        self.instructions.append(
            Instruction(kind, layer.source or 0, target, 0, function, operands)
        )
        return target

    def _new_register(self, value: Value) -> int:
        self.registers.append((value.width, value.doubles))
        return len(self.registers) - 1
