"""Pool a decoder's logits without ever holding those of all tokens.

For one token, the pooling moves before the projection. For a log-likelihood, the projection is
computed for one part of the vocabulary after another.
"""

import contextlib
import functools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.rewrites import heads
from onnxtransform._graph.rewrites.projections import NotApart, Projection, ProjectionWriter
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.tensors import Shapes
from onnxtransform._model.builder import Builder

_LEAST_PART_COLUMNS, _MOST_PARTS = 2048, 32
# A streamed plan gives a weight of this size a step of its own. In one session without an arena,
# the parts would not reuse each other's memory.
_LEAST_PART_ELEMENTS = 2**18
_EXACT_IN_FLOAT32 = {
    *(TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16),
    *(TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16),
}
_KEEP_THE_ORDER = {
    *("Reshape", "Flatten", "Identity", "Cast"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
}
_OPSET_WITH_DYNAMIC_QUANTIZATION = 11


def with_fewer_logits(
    graph: Graph, pooled: Iterable[str], shapes: Shapes, constants: frozenset[str], streamed: bool
) -> Graph:
    """Rewrite those of these results of ``Output(pool=)`` for which that is exact.

    ``shapes`` are those of a batch in which no free axis has size 1. For a ``streamed`` graph, no
    large weight is left to ONNX Runtime to cut.
    """
    new = graph
    for name in pooled:
        logits, head = graph.known.pooled[name]
        over_tokens = (head.rank, head.axes) == (3, (1,)) and head.row_axis in (0, None)
        if not over_tokens or head.pool not in ("first", "last", "log_likelihood"):
            continue
        if projection := Projection.before(logits, graph, shapes, constants):
            with contextlib.suppress(NotApart):
                new = _Rewrite(graph, new, shapes, projection, name, streamed).result()
    if new is graph:
        return graph
    fewer = select_outputs(new, graph.outputs, graph.inputs)
    return replace(fewer, inputs=graph.inputs)


class _Rewrite:
    def __init__(
        self,
        original: Graph,
        graph: Graph,
        shapes: Shapes,
        projection: Projection,
        name: str,
        streamed: bool,
    ) -> None:
        """``shapes`` describe the ``original``, and ``graph`` has the rewrites so far."""
        self._graph, self._shapes, self._projection, self._name = graph, shapes, projection, name
        self._pooled, self._weights = dict(graph.known.pooled), dict(graph.model.weights)
        self._logits, self._head = self._pooled.pop(name)
        self._add = Builder(onnx.GraphProto(), graph.opset, graph.namer())
        writer = ProjectionWriter(original, shapes, self._add, self._weights, streamed)
        self._write = functools.partial(writer.write, projection)

    def result(self) -> Graph:
        graph, add = self._graph, self._add
        if self._head.pool == "log_likelihood":
            name, value = self._name, self._log_likelihood()
        else:
            name, value = self._of_one_token()
        nodes = [*map(Node, add.graph.node), Node.make("Identity", [value], [name])]
        return replace(
            graph.with_nodes({graph.producers[name]: nodes}),
            initializers={**graph.initializers, **{t.name: t for t in add.graph.initializer}},
            model=replace(graph.model, weights=self._weights),
            known=replace(graph.known, pooled=self._pooled),
        )

    def _of_one_token(self) -> tuple[str, str]:
        """Give the tensor of the head that is replaced, and its new value."""
        add, head, name, value = self._add, self._head, self._name, ""
        is_fused = self._projection.product.contrib == "DynamicQuantizeMatMul"
        if is_fused and add.opset < _OPSET_WITH_DYNAMIC_QUANTIZATION:
            raise NotApart
        if head.take and not head.dense:
            with contextlib.suppress(NotApart):
                columns = tuple(each % self._projection.width for each in head.take)
                value = self._write(columns, self._one_token)
                (name,) = self._graph.consumers[name][0].outputs
        value = add("Cast", value or self._write(None, self._one_token), to=head.element_type)
        if head.mask:  # a row of padding gives NaN, which a quantized product would lose
            value = add("Mul", value, heads.pool(add, heads.aligned_mask(add, head), head))
        return name, value

    def _one_token(self, vectors: str, like: str, element_type: int) -> str:
        add = self._add
        if not element_type:
            raise NotApart
        if (by_row := self._by_row(like)) != like:
            vectors = add("Reshape", vectors, add("Shape", by_row))
        exact = TensorProto.FLOAT if element_type in _EXACT_IN_FLOAT32 else TensorProto.DOUBLE
        head = replace(self._head, element_type=exact, take=None, apply=None, dense=())
        pooled = heads.pool(add, add("Cast", vectors, to=exact), head)
        if vectors in self._graph.producers:
            self._pooled[pooled] = vectors, head
        return add("Cast", pooled, to=element_type)

    def _by_row(self, name: str) -> str:
        """Find the tensor of shape [rows, tokens, width] that these vectors have the order of."""
        leading, axes = (self._shapes[self._logits].axes or ())[:2], self._shapes[name].axes or ()
        while not (len(own := self._shapes[name].axes or ()) == 3 and own[:2] == leading):
            node = self._graph.producers.get(name)
            if not node or node.op not in _KEEP_THE_ORDER:
                raise NotApart
            name = node.inputs[0]
        is_reshaped = any(node.op == "Reshape" for node in self._projection.later)
        if (is_reshaped or own != axes) and (None in own or own[-1:] != axes[-1:]):
            raise NotApart
        return name

    def _log_likelihood(self) -> str:
        add, head, width = self._add, self._head, self._projection.width
        *_, depth = self._shapes[self._projection.product.inputs[0]].axes or (None,)
        shares = width / _MOST_PARTS, _LEAST_PART_ELEMENTS / depth if depth else 0
        step = max(_LEAST_PART_COLUMNS, *map(math.ceil, shares))
        if width <= step:
            raise NotApart
        assert head.ids
        ids = add.cast(head.ids, np.dtype(np.int64))
        # A lookup refuses an id that is out of bounds. The last token is given 0 as its next.
        first = add.slice(ids, 0, 1, 1)
        following = add(
            "Concat", add.slice(ids, 1, heads.TO_THE_END, 1), add("Sub", first, first), axis=1
        )
        vocabulary = add("Range", *map(add.integers, (0, width, 1)))
        targets = add.reshape(add("Gather", vocabulary, following), [-1, 1])
        parts = [range(start, min(start + step, width)) for start in range(0, width, step)]
        pairs = add("Concat", *(self._sum_and_target(part, targets) for part in parts), axis=1)
        sums, candidates = (add("Gather", pairs, add.integers(i), axis=2) for i in (0, 1))
        own_part = add("Div", targets, add.integers(step))
        chosen = add("GatherElements", candidates, own_part, axis=1)
        each = add("Reshape", add("Sub", chosen, self._log_sum_exp(sums)), add("Shape", ids))
        return heads.mean_from_second_token(add, add.slice(each, 0, -1, 1), head)

    def _sum_and_target(self, part: range, targets: str) -> str:
        """Give [tokens, 1, 2]. As one tensor, both are computed before the next part's logits."""
        add = self._add
        logits = add("Cast", self._write(part), to=self._head.element_type)
        places = add("Mod", add("Sub", targets, add.integers(part.start)), add.integers(len(part)))
        chosen = add("GatherElements", logits, places, axis=1)
        return add.along("Unsqueeze", add("Concat", self._log_sum_exp(logits), chosen, axis=1), [1])

    def _log_sum_exp(self, matrix: str) -> str:
        """ONNX Runtime's own operator takes one exponential at a time, and LogSoftmax does not."""
        add, dtype = self._add, helper.tensor_dtype_to_np_dtype(self._head.element_type)
        largest, its_share = (
            add.along("Unsqueeze", add.along("ReduceMax", each, [1]), [1])
            for each in (matrix, add("LogSoftmax", matrix, axis=1))
        )
        all_banned = add("Equal", largest, add.constant(-np.inf, dtype))
        return add("Where", all_banned, largest, add("Sub", largest, its_share))
