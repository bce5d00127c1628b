"""The one analysis of a graph: its types, shapes and constants, and where its rows are."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.shapes import Answers, AskRuntime, ShapeInference
from onnxtransform._graph.tensors import BatchSizes, Shapes, TensorInfo
from onnxtransform._model import protos

_MOST_SHAPES = 64
_InputShapes = tuple[tuple[str, tuple[int, ...]], ...]


class Analysis:
    """Each fact is worked out when it is first asked for. The graph cannot change, so it holds."""

    def __init__(self, graph: Graph, ask_runtime: AskRuntime | None = None) -> None:
        self.graph = graph
        self._answers = Answers(ask_runtime)
        self._shapes: dict[_InputShapes, Shapes] = {}

    def of(self, rewritten: Graph) -> "Analysis":
        """The analysis of a rewritten form of the graph, which reuses what was inferred here."""
        if rewritten is self.graph:
            return self
        analysis = Analysis(rewritten)
        analysis._answers = self._answers
        return analysis

    @property
    def asked_runtime(self) -> bool:
        """Whether ONNX Runtime had to be started to infer a shape."""
        return self._answers.asked_runtime

    @functools.cached_property
    def types(self) -> Mapping[str, onnx.TypeProto]:
        """Each tensor's type for any input, as far as ONNX's whole-graph inference gets."""
        return protos.infer_types(self.graph.to_proto())

    @functools.cached_property
    def constants(self) -> frozenset[str]:
        """The tensors that are the same in every run, which ONNX Runtime computes as it loads."""
        names = set(self.graph.stored)
        for node in self.graph.nodes:
            if names.issuperset(node.reads) and not any(
                each.traits.random for each in (node, *node.nested())
            ):
                names.update(node.writes)
        return frozenset(names)

    @functools.cached_property
    def data_dependent(self) -> frozenset[str]:
        """The tensors that depend on the values of the inputs, and not just on their shapes."""
        names = set(self.graph.inputs)
        for node in self.graph.nodes:
            if not node.traits.reads_only_shape and not names.isdisjoint(node.reads):
                names.update(node.writes)
        return frozenset(names)

    @functools.cached_property
    def _inference(self) -> ShapeInference:
        return ShapeInference(self.graph, self._answers)

    def shapes(self, input_shapes: Mapping[str, tuple[int, ...]]) -> Shapes:
        key = tuple(input_shapes.items())
        if (found := self._shapes.get(key)) is None:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes = {}
            found = self._shapes[key] = self._inference.shapes(input_shapes)
        return found

    def sizes(self, batch: BatchShape) -> BatchSizes:
        small, large = (self.shapes(batch.at(batch.fixed_rows or n)) for n in BatchSizes.ROWS)
        return BatchSizes(small, large)

    def sizes_inside(
        self, body: Graph, captured: Sequence[str], sources: Mapping[str, str], outer: BatchSizes
    ) -> BatchSizes:
        """The sizes in a subgraph. ``sources`` has the outer tensor behind some of its inputs."""
        inference = ShapeInference(body, self._answers, captured)

        def given(shapes: Shapes) -> list[TensorInfo]:
            inputs = [
                # Its value changes from one iteration to the next.
                replace(shapes[sources[name]], value=None)
                if sources.get(name)
                else self._answers.of_type(kind)
                for name, kind in body.inputs.items()
            ]
            return [*(shapes[name] for name in captured), *inputs]

        return BatchSizes(
            *(inference.propagate(given(shapes)) for shapes in (outer.small, outer.large))
        )

    def typical_shapes(self, batch: BatchShape) -> Shapes:
        """The shapes for a batch in which no free axis has size 1, and so none broadcasts."""
        shapes = batch.at(batch.fixed_rows or BatchSizes.ROWS[0])
        for name, kind in self.graph.inputs.items():
            declared = kind.tensor_type.shape.dim
            if len(declared) == len(shapes.get(name, ())) > 0:
                shapes[name] = tuple(
                    size if axis.HasField("dim_value") else max(size, 2)
                    for size, axis in zip(shapes[name], declared, strict=True)
                )
        return self.shapes(shapes)
