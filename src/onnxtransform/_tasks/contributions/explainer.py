"""All that one fitted model's contributions need, whichever target and background they are for."""

import functools
import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.byte_sizes import as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError, SchemaError, listing
from onnxtransform._core.message import InPython, Message
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import FLOAT64, Array, TensorType, passed_as
from onnxtransform._core.value_bytes import value_bytes
from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import Prepared, Result
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.classifiers import class_labels
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.rewrites.contributions import append_own_node
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.shares import (
    Choice,
    CoverCount,
    LinearShare,
    MatrixCopy,
    OwnNode,
    TreeShare,
    not_additive,
    result_width,
)
from onnxtransform._model.additive import NotAdditive, read_additive
from onnxtransform._tasks.contributions.columns import result_columns
from onnxtransform._tasks.contributions.elements import Elements
from onnxtransform._tasks.contributions.inferred import inferred_sums
from onnxtransform._tasks.contributions.links import is_guard
from onnxtransform._tasks.contributions.recorded import mismatch, recorded_sums
from onnxtransform._tasks.contributions.sums import Cell, LinearPart, Sums, TreePart
from onnxtransform._tasks.contributions.targets import scores_for, target_option, target_position

_WEIGHT_COPIES, _LIBRARY_BYTES = 8, 2**25
"""A linear model's weights are held in doubles, in the orders that the file and the step have."""
Summary = tuple[Array, ...]
"""For each part of the model, the covers or the means that a background gave."""


class Variant(NamedTuple):
    """What ``fit`` settles about one ``Contributions``."""

    target: int | None
    """The position of the class or the target, or None for each row's predicted class."""
    summary: Summary | None

    def digest(self) -> str:
        return hashlib.sha256(value_bytes(self)).hexdigest()


class Explainer:
    def __init__(
        self,
        prepared: Prepared,
        schema: Schema,
        predictions: Sequence[str],
        classifies: bool | None,
        settings: Settings,
    ) -> None:
        """``predictions`` names the results that hold the model's labels and scores."""
        self._prepared, self._settings, graph = prepared, settings, prepared.graph
        self._predictions = [each for each in prepared.results if each.name in predictions]
        self._tensors = [*dict.fromkeys(graph.outputs[each.index] for each in self._predictions)]
        self._batch = BatchShape.from_plain(schema.sample[0])
        self._scores: str | None = None
        self._weight_bytes = 0
        record = read_additive(graph.model.proto)
        if isinstance(record, NotAdditive):
            raise not_additive(*record)
        self._rows = self._input_with_rows(schema)
        self.is_recorded = record is not None
        if record is None:
            self.sums = self._inferred(classifies)
        else:
            self._check_own_outputs()
            self.sums = recorded_sums(record, prepared.analysis, self._batch, self._read)
        self.classes = self._find_classes()
        """The model's classes in its own order, or None if its scores are for targets."""
        self.columns = result_columns(self.sums.origins, prepared, schema)
        self._parts = self.sums.regrouped(self.columns.of_origins)
        needed = set(graph.upstream(self.sums.tensors))
        guards = (n for n in graph.upstream(self._tensors) if n not in needed and is_guard(n))
        self._guards = tuple(node.writes[0] for node in guards)

    def _input_with_rows(self, schema: Schema) -> str:
        fed = [binding for binding in schema.bindings if binding.columns]
        shapes = {each.name: each for each in self._batch.inputs}
        for binding in fed:
            if binding.ragged or getattr(shapes.get(binding.input), "row_axis", None) != 0:
                raise not_additive(
                    f"its input {binding.input!r} is no matrix with a row for each row of X",
                    "estimate them with a method for any model, such as shap.Explainer",
                )
        if not fed:
            raise not_additive("no column feeds it", "bind its inputs to columns")
        return fed[0].input

    def _check_own_outputs(self) -> None:
        metadata, proto = self._prepared.metadata, self._prepared.graph.model.proto
        own = {metadata and metadata.class_positions, *(each.name for each in proto.graph.output)}
        for tensor in (each.spec.tensor for each in self._predictions):
            if tensor not in own:
                raise not_additive(
                    f"its prediction is the inner tensor {tensor!r}",
                    "leave the choice of its outputs to the estimator",
                )

    def _read(self, name: str) -> Array | None:
        graph, settings = self._prepared.graph, self._settings
        while (node := graph.producers.get(name)) and node.op == "Identity":
            name = node.input(0)
        if (tensor := graph.initializers.get(name)) is None:
            return None
        if weight := graph.model.weight_of(tensor):
            self._weight_bytes += _WEIGHT_COPIES * 8 * int(np.prod(weight.shape))
            if settings.limit_given and self._weight_bytes > settings.memory_limit:
                raise MemoryLimitError(
                    f"Contributions hold the model's weights whole, in about "
                    f"{format_bytes(self._weight_bytes)}. The memory limit is "
                    f"{format_bytes(settings.memory_limit)}.",
                    "pass " + as_limit(self._weight_bytes + _LIBRARY_BYTES) + ".",
                )
        return graph.model.read(tensor)

    def _holds_floats(self, result: Result) -> bool:
        if isinstance(kind := result.declared, TensorType):
            return passed_as(kind.dtype).kind == "f"
        tensor = self._prepared.graph.outputs[result.index]
        element = self._prepared.analysis.typical_shapes(self._batch)[tensor].element_type
        return element in (0, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)

    def _inferred(self, classifies: bool | None) -> Sums:
        graph, metadata = self._prepared.graph, self._prepared.metadata
        scores = [graph.outputs[r.index] for r in self._predictions if self._holds_floats(r)]
        if metadata and metadata.classes and not isinstance(metadata.classes[0], str | int):
            scores = scores[-1:]  # its labels may be floats too
        if len(set(scores)) != 1:
            names = listing(each.spec.tensor for each in self._predictions)
            raise not_additive(
                f"its outputs are {names}, and not one tensor of scores beside any labels",
                InPython("name the scores to OnnxClassifier or OnnxRegressor, or ")
                + "export its source with to_onnx",
            )
        if metadata and metadata.classes and isinstance(metadata.classes[0], list):
            classifies = False  # a row has several labels, each with its own score
        elif classifies is None and (len(self._tensors) > 1 or self._listed_classes):
            classifies = True
        self._scores = scores[0]
        elements = Elements(self._prepared.analysis, self._batch, self._read)
        sums = inferred_sums(graph, elements, self._scores, classifies, metadata is not None)
        if metadata is None:
            return sums
        # An export has an input for each column, even if its trees never test that.
        unread = (each.name for each in graph.model.proto.graph.input)
        zeros = [Cell(name, 0) for name in unread if name not in graph.inputs]
        whole = [
            Cell(each.name, place)
            for each in self._batch.inputs
            for place in range(int(np.prod(each.row)))
        ]
        return replace(sums, origins=[*sums.origins, *whole, *zeros])

    @functools.cached_property
    def _listed_classes(self) -> list[Any] | None:
        metadata = self._prepared.metadata
        if metadata and metadata.classes:
            return metadata.classes
        graph = Graph.of(self._prepared.graph.model)
        tensors = [each.spec.tensor for each in self._predictions]
        keys = next((each.keys for each in self._predictions if each.keys), None)
        return class_labels(graph, tensors) or keys

    def _find_classes(self) -> list[Any] | None:
        if (scored := self.sums.classes) is None:
            return None
        classes = self._listed_classes or list(range(max(scored) + 1))
        if self.is_recorded and max(scored) >= len(classes):
            raise mismatch()
        if not self.is_recorded and len(classes) != max(scored) + 1:
            raise not_additive(f"it has {len(scored)} scores for {len(classes)} classes")
        return classes

    def position_of(self, target: Any, classes: Sequence[Any] | None = None) -> int | None:
        """Find the target. ``classes`` are the user's names for the model's own, in their order."""
        own = self.classes
        if target is None and own and len(own) <= 2 and not self._prepared.metadata:
            return own.index(max(own))  # as in classes_, only an export keeps its own order
        names = own if classes is None or own is None else classes
        return target_position(target, names, len(self.sums.bias))

    def _choice(self) -> Choice:
        graph, metadata = self._prepared.graph, self._prepared.metadata
        count, positions = len(self.classes or ()), metadata.class_positions if metadata else None
        if positions and positions in graph.producers:
            return Choice(positions, tuple(range(count)))
        if self._scores is None:
            raise SchemaError(
                "The model's outputs do not say which class it predicts.",
                "pass the class to explain as " + target_option(...) + ".",
            )
        labels = [tensor for tensor in self._tensors if tensor != self._scores]
        if len(labels) == 1 and (listed := class_labels(graph, labels)) and len(listed) == count:
            return Choice(labels[0], tuple(listed))
        return Choice(self._scores, None)

    def require_covers(self) -> None:
        if not self.sums.needs_background:
            return
        has_trees = any(isinstance(p, TreePart) and not p.has_covers for p in self._parts)
        lacking = "how many training rows reached each node of its trees"
        again = has_trees and not self.is_recorded
        raise SchemaError(
            "Contributions need a background, since the model's file does not say "
            + (lacking if has_trees else "what the means of its features were in training")
            + ".",
            Message(
                "pass the training rows, or a sample of them, as ",
                InPython("background=X_train", "--background FILE"),
                ", or export the model with to_onnx, which records that." if again else ".",
            ),
        )

    def _shares(self, variant: Variant) -> Iterator[TreeShare | LinearShare]:
        if variant.summary is None:
            self.require_covers()
        places, sign, bias = scores_for(variant.target, self.sums, self.classes or ())
        choice = self._choice() if variant.target is None else None
        common: dict[str, Any] = {
            "width": len(self.columns.names) - 1,
            "bias": bias,
            "choice": choice,
            "guards": self._guards,
        }
        summary = variant.summary or [None] * len(self._parts)
        pairs = [
            (p, p.weights[:, places] * sign, s) for p, s in zip(self._parts, summary, strict=True)
        ]
        for part, weights, given in [each for each in pairs if each[1].any()] or pairs[:1]:
            if isinstance(part, LinearPart):
                means = part.means if given is None else given
                assert means is not None
                yield LinearShare(
                    **common, matrix=part.matrix, weights=weights, columns=part.columns, means=means
                )
                common |= {"bias": np.zeros_like(bias), "guards": ()}
                continue
            for scores, scales in _passes(weights):
                yield TreeShare(
                    **common, game=part.game, scores=scores, scales=scales, covers=given
                )
                common |= {"bias": np.zeros_like(bias), "guards": ()}

    def with_contributions(self, variants: Mapping[str, Variant], names: Sequence[str]) -> Prepared:
        """Give the graph whose results are ``names``, of which the variants are contributions."""
        graph, tensors = self._prepared.graph, {}
        for name, variant in variants.items():
            tensor = None
            for share in self._shares(variant):
                graph, tensor = self._append(graph, replace(share, earlier=tensor))
            tensors[name] = str(tensor)
        return self._with_results(graph, tensors, names)

    def for_background(self) -> tuple[Prepared, list[CoverCount | MatrixCopy]]:
        """Give the graph that summarizes a background, and what its node does for each part."""
        graph, tensors, own = self._prepared.graph, {}, list[CoverCount | MatrixCopy]()
        for number, part in enumerate(self._parts):
            guards = () if number else self._guards
            own.append(
                CoverCount(part.game, guards)
                if isinstance(part, TreePart)
                else MatrixCopy(part.matrix, len(part.columns), guards)
            )
            graph, tensors[str(number)] = self._append(graph, own[-1])
        return self._with_results(graph, tensors, list(tensors)), own

    def _append(self, graph: Graph, own: OwnNode) -> tuple[Graph, str]:
        return append_own_node(graph, own, self._tensors, self._rows)

    def _with_results(self, graph: Graph, own: Mapping[str, str], names: Sequence[str]) -> Prepared:
        prepared = self._prepared
        others = {each.name: each for each in prepared.results}
        wanted = [own.get(name) or graph.outputs[others[name].index] for name in names]
        tensors = list(dict.fromkeys(wanted))
        results = [
            Result(name, Output(tensor), tensors.index(tensor), None, None)
            if name in own
            else replace(others[name], index=tensors.index(tensor))
            for name, tensor in zip(names, wanted, strict=True)
        ]
        analysis = prepared.analysis.of(select_outputs(graph, tensors, prepared.input_types))
        return replace(prepared, analysis=analysis, results=results)

    def output(self, name: str, variant: Variant, names: Sequence[Hashable]) -> OutputColumn:
        kind = TensorType(FLOAT64, (len(names),))
        grouping = value_bytes([self.columns.of_origins, variant.digest()])
        digest = hashlib.sha256(grouping).hexdigest()
        return OutputColumn(name, kind, 0, suffixes=tuple(names), bare=True, variant=digest)


def background_outputs(own: Sequence[CoverCount | MatrixCopy]) -> list[OutputColumn]:
    kinds = (TensorType(FLOAT64, (result_width(each),)) for each in own)
    return [OutputColumn(str(number), kind, 0) for number, kind in enumerate(kinds)]


def _passes(weights: Array) -> Iterator[tuple[Array, Array]]:
    """The kernel adds each target to one score, so a target of several scores takes more passes."""
    left, targets = weights.copy(), np.arange(len(weights))
    while True:
        scores = (left != 0).argmax(axis=1)
        scales = left[targets, scores]
        yield np.where(scales == 0, -1, scores), scales
        left[targets, scores] = 0
        if not left.any():
            return
