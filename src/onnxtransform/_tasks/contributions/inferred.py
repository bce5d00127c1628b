"""Find the sums in a graph that has no record of them: another converter's, or an older export.

The walk goes back from what enters the link function, through affine nodes only. On the way, each
tensor has a *factor* with which each element of its row adds to each score. The walk ends at tree
ensembles, and at matrices whose columns each come from one cell of the inputs.
"""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._graph.classifiers import target_count
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.shares import Game, not_additive
from onnxtransform._model.additive import MARGIN, PREDICTION, PROBABILITY
from onnxtransform._model.ensembles import OPERATORS, read_ensemble
from onnxtransform._tasks.contributions.elements import MIXED, Elements
from onnxtransform._tasks.contributions.links import Links, changes_values, without_guard
from onnxtransform._tasks.contributions.sums import LinearPart, Sums, TreePart

_MOST_SCORES = 4096
_PRODUCTS = ("Gemm", "LinearClassifier", "LinearRegressor", "MatMul")
_HAS_NO_LINK = (b"NONE", 0)
_SUM, _AVERAGE = (b"SUM", 1), (b"AVERAGE", 0)


def inferred_sums(
    graph: Graph, elements: Elements, scores: str, classifies: bool | None, is_export: bool
) -> Sums:
    """If it is not known whether the model ``classifies``, a softmax shows that it does."""
    found = Links(graph, elements).before(scores)
    if (cells := elements.cells.get(found.tensor)) is None or cells.size > _MOST_SCORES:
        raise _not_a_sum(graph.producers.get(found.tensor))
    walk = _Walk(graph, elements, found.tensor, may_link=not found.link, is_export=is_export)
    linked = bool(found.link or walk.linked)
    if found.normalized and not linked:
        raise not_additive("its scores are divided by their sum, with no link function before")
    if classifies is None:
        classifies = found.second_class or "Softmax" in found.link
    classes = None if not classifies else (1,) if cells.size == 1 else tuple(range(cells.size))
    votes = found.second_class or walk.gives_probabilities or is_export
    has_trees = any(isinstance(part, TreePart) for part in walk.parts)
    sums_to = MARGIN if linked or classifies else PREDICTION
    if classifies and not linked and votes and (has_trees or found.second_class):
        sums_to = PROBABILITY
    return _with_origins(Sums(sums_to, walk.bias, classes, [], walk.parts), elements)


def _with_origins(sums: Sums, elements: Elements) -> Sums:
    """The parts hold the numbers of cells so far."""
    own = [p.game.columns if isinstance(p, TreePart) else p.columns for p in sums.parts]
    cells = np.unique(np.concatenate(own))
    positions = np.zeros(cells[-1] + 1, int)
    positions[cells] = np.arange(len(cells))
    origins: list[Any] = [*map(elements.cell, cells.tolist())]
    return replace(sums, origins=origins, parts=sums.regrouped(positions))


def _not_a_sum(node: Node | None) -> ModelError:
    return not_additive(
        f"its scores come out of the {node or 'input itself'}, and so are no sum of trees or of "
        "weighted columns",
        "if its source is such a sum, export that with to_onnx. Otherwise estimate them with a "
        "method for any model, such as shap.Explainer(model.predict, X)",
    )


class _Walk:
    def __init__(
        self, graph: Graph, elements: Elements, start: str, may_link: bool, is_export: bool
    ) -> None:
        self._graph, self._elements, self._is_export = graph, elements, is_export
        self._may_link = start if may_link else ""
        """The one tensor whose node may apply the link function itself."""
        count = elements.cells[start].size
        self._factors, self._weighed = {start: np.eye(count)}, set[str]()
        self.bias, self.parts = np.zeros(count), list[TreePart | LinearPart]()
        self.linked = self.gives_probabilities = False
        for node in reversed(graph.nodes):
            for name in filter(self._factors.__contains__, node.writes):
                self._visit(node, name, self._factors.pop(name))
        for name, factors in self._factors.items():
            if not self._end_at(name, factors):
                raise _not_a_sum(None)

    def _visit(self, node: Node, name: str, factors: Array) -> None:
        if node.op in OPERATORS and name == node.outputs[-1]:
            return self._trees(node, factors)
        if name in self._weighed and self._end_at(name, factors):
            return None
        with contextlib.suppress(IndexError, KeyError, TypeError, ValueError):
            if name == node.outputs[-1] and (inputs := self._through(node, factors)):
                return self._go_on(inputs, node.op in _PRODUCTS or name in self._weighed)
        # A function of one column, such as a vectorizer's product, is that column's own share.
        if self._elements.sole_cell(name) < 0 or not self._end_at(name, factors):
            raise _not_a_sum(node)
        return None

    def _go_on(self, inputs: list[tuple[str, Array]], weighed: bool) -> None:
        for name, factors in inputs:
            self._factors[name] = self._factors.get(name, 0) + factors
            if weighed:
                self._weighed.add(name)

    def _end_at(self, name: str, factors: Array) -> bool:
        cells = self._elements.cells.get(name)
        if cells is None and (sole := self._elements.sole_cell(name)) >= 0:
            cells = np.full(len(factors), sole)
        if cells is None or cells.size != len(factors) or cells.min() < 0:
            return False
        if any(node.op in OPERATORS for node in self._graph.upstream([name])):
            return False  # its own features would be the players
        self.parts.append(LinearPart(name, factors, cells.ravel().astype(int), None))
        return True

    def _through(self, node: Node, factors: Array) -> list[tuple[str, Array]]:
        """Give the factors of an affine node's inputs, and nothing for any other node."""
        elements, first = self._elements, node.input(0)
        if inner := without_guard(node, self._graph):
            return [(inner, factors)]
        if node.op in _PRODUCTS:
            weights, offsets = self._product(node)
            self.bias += np.broadcast_to(offsets, (1, len(factors)))[0] @ factors
            return [(first, weights @ factors)]
        if node.op == "Neg":
            return [(first, -factors)]
        if node.op == "ReduceSum":
            axes = node.attribute("axes") or elements.constant(node.input(1))
            shape = elements.cells[first].shape
            is_last = len(shape) > 1 and np.ravel(axes).tolist() in ([-1], [len(shape) - 1])  # type: ignore[arg-type]
            return [(first, factors.repeat(shape[-1], axis=0))] if is_last else []
        if node.op in ("Add", "Sum", "Sub", "Mul", "Div"):
            return self._arithmetic(node, factors)
        return [] if changes_values(node) else self._rearranged(node, factors)

    def _arithmetic(self, node: Node, factors: Array) -> list[tuple[str, Array]]:
        elements, found = self._elements, []
        constants = [elements.constant(name) for name in node.inputs]
        shapes = [
            each.shape if each is not None else getattr(elements.cells.get(name), "shape", None)
            for name, each in zip(node.inputs, constants, strict=True)
        ]
        shape = (
            np.broadcast_shapes(*filter(None, shapes)) if None not in shapes else (1, len(factors))
        )
        values = [
            c if c is None else np.broadcast_to(c, shape).ravel().astype(FLOAT64) for c in constants
        ]
        varying = [name for name, each in zip(node.inputs, values, strict=True) if each is None]
        if node.op in ("Mul", "Div"):
            if len(varying) != 1 or (node.op == "Div" and values[1] is None):
                return []
            (operand,) = (each for each in values if each is not None)
            if any(c is not None and c.dtype.kind != "f" for c in constants) or not operand.all():
                return []
            scaled = factors * operand[:, None] if node.op == "Mul" else factors / operand[:, None]
            found = [(varying[0], scaled)]
        else:
            for position, (name, value) in enumerate(zip(node.inputs, values, strict=True)):
                signed = -factors if node.op == "Sub" and position else factors
                if value is None:
                    found.append((name, signed))
                else:
                    self.bias += value @ signed
        for position, (name, own) in enumerate(found):
            if (cells := elements.cells.get(name)) is not None and cells.size != len(own):
                sources = np.broadcast_to(np.arange(cells.size).reshape(cells.shape), shape)
                found[position] = name, _gathered(own, sources, cells.size)
        return found

    def _rearranged(self, node: Node, factors: Array) -> list[tuple[str, Array]]:
        cells, numbered, total = self._elements.cells, {}, 0
        for name in filter(cells.__contains__, node.reads):
            numbered[name] = np.arange(total, total + cells[name].size).reshape(cells[name].shape)
            total += cells[name].size
        if node.input(0) not in numbered:
            return [(node.inputs[0], factors)] if node.op in ("Cast", "Identity") else []
        if (sources := self._elements.moved(node, numbered)) is None:
            return []
        gathered = _gathered(factors, sources, total)
        return [(name, gathered[numbers.ravel()]) for name, numbers in numbered.items()]

    def _product(self, node: Node) -> tuple[Array, Any]:
        """Give the weights, with a row for each feature, and the intercepts."""
        if node.op in ("Gemm", "MatMul"):
            weights, offsets = self._elements.constant(node.inputs[1]), np.zeros(1)
            if node.input(2):
                offsets = node.attribute("beta", 1.0) * self._elements.constant(node.inputs[2])
            cells = self._elements.cells.get(node.inputs[0])
            if weights is None or weights.ndim > 2 or weights.dtype.kind != "f":
                raise ValueError
            if node.attribute("transA") or (cells is not None and cells.ndim != 2):
                raise ValueError
            weights = weights.T if node.attribute("transB") else weights.reshape(len(weights), -1)
            return node.attribute("alpha", 1.0) * weights.astype(FLOAT64), offsets
        offsets = np.array(node.attribute("intercepts", []) or [0.0])
        count = len(offsets) if node.traits.classifies else node.attribute("targets", 1)
        weights = np.reshape(node.attribute("coefficients", []), (count, -1)).T
        self._note_link(node)
        if node.traits.classifies and count != target_count(node):
            # ONNX Runtime makes two scores of one, and only with this link are they plain.
            if (count, node.attribute("post_transform")) != (1, b"LOGISTIC"):
                raise ValueError
            return np.hstack([-weights, weights]), np.append(-offsets, offsets)
        return weights, offsets

    def _note_link(self, node: Node) -> None:
        if node.attribute("post_transform", b"NONE") not in _HAS_NO_LINK:
            if node.outputs[-1] != self._may_link:
                raise ValueError
            self.linked = True

    def _trees(self, node: Node, factors: Array) -> None:
        ensemble, count = read_ensemble(node.proto, self._graph.model), target_count(node)
        try:
            self._note_link(node)
        except ValueError:
            raise _not_a_sum(node) from None
        if (aggregate := node.attribute("aggregate_function", b"SUM")) not in (*_SUM, *_AVERAGE):
            raise not_additive(f"its {node} takes the least or the largest of its trees' votes")
        base = np.array(node.attribute("base_values", []))
        if (tensor := node.attribute("base_values_as_tensor")) is not None:
            base = onnx.numpy_helper.to_array(tensor).ravel()
        self.gives_probabilities |= node.traits.classifies and not ensemble.has_negative_weight
        if node.traits.classifies and count == 2:
            weights, base = self._two_classes(node, base)
        else:
            weights = np.eye(count) / (ensemble.trees if aggregate in _AVERAGE else 1)
        if len(factors) != count or len(base) not in (0, count):
            raise not_additive(f"its {node} has scores of an unusual form")
        self.bias += base @ factors if len(base) else 0
        cells = self._tested_cells(node, ensemble.features)
        game = Game(node.outputs[-1], np.arange(len(cells)), cells, ())
        self.parts.append(TreePart(game, weights @ factors, has_covers=False))

    def _two_classes(self, node: Node, base: Array) -> tuple[Array, Array]:
        """Give the targets' factors and the base by class, after native/ops/scores.cpp."""
        ensemble = read_ensemble(node.proto, self._graph.model)
        if ensemble.targets == 1 and len(base) < 2:
            transform = node.attribute("post_transform", b"NONE")
            is_share = not ensemble.has_negative_weight and transform == b"NONE"
            if transform in (b"NONE", b"LOGISTIC"):
                return np.array([[-1.0, 1], [0, 0]]), np.array([is_share - base.sum(), base.sum()])
        elif ensemble.always_votes_for_second and not len(base):
            return np.eye(2), base
        elif ensemble.always_votes_for_second and not ensemble.one_voted_target and len(base) < 3:
            if len(base) == 1:
                return np.eye(2), np.append(base, 0)
            return np.array([[-1.0, 1], [0, 0]]), np.array([-base[1], base[1]])
        raise not_additive(f"its {node} has scores of an unusual form")

    def _tested_cells(self, node: Node, tested: list[int]) -> Array:
        """Give the cell behind each feature of the trees."""
        elements, matrix = self._elements, node.inputs[0]
        width = max(tested, default=0) + 1
        cells = elements.cells.get(matrix, np.full(width, elements.sole_cell(matrix))).ravel()
        if len(cells) < width or cells.max() < 0 or cells[tested].min(initial=0) < 0:
            mixer = next(
                (n for n in self._graph.upstream([matrix]) if self._mixes(n)), "model's graph"
            )
            raise not_additive(
                f"the {mixer} makes features of several columns for its trees, and the file does "
                "not say what they are",
                "export its source with to_onnx, which names such features",
            )
        if self._is_export and self._may_read_twice(matrix, cells[tested]):
            raise not_additive(
                "it is an export of an earlier release, and does not say whether two features of "
                "one column are one feature to its trees",
                "export its source again with to_onnx",
            )
        return np.where(cells < 0, cells.max(), cells).astype(int)  # those are never tested

    def _mixes(self, node: Node) -> bool:
        cells, elements = self._elements.cells.get(node.writes[-1]), self._elements
        return elements.sole_cell(node.writes[-1]) == MIXED if cells is None else MIXED in cells

    def _may_read_twice(self, matrix: str, cells: Array) -> bool:
        """We give LightGBM a further column where it truncates a feature or takes 0 for missing.

        For CatBoost we look up several statistics of a category, which are one feature to it.
        """
        distinct, counts = np.unique(cells, return_counts=True)
        for node in self._graph.upstream([matrix]):
            fill = self._elements.constant(node.inputs[1]) if node.op == "Where" else None
            blanks = fill is not None and fill.dtype.kind == "f" and np.isnan(fill).any()
            own = self._elements.cells.get(node.writes[0], cells)
            looks_up = node.op == "Gather" and node.input(0) in self._graph.initializers
            repeats = blanks or node.op == "Floor" or (looks_up and own.size > len(np.unique(own)))
            if repeats and np.isin(own, distinct[counts > 1]).any():
                return True
        return False


def _gathered(factors: Array, sources: Array, count: int) -> Array:
    """Give the factors of ``count`` elements, of which ``sources`` says where each one went."""
    found = np.zeros((count, factors.shape[1]))
    np.add.at(found, sources.ravel(), factors)
    return found
