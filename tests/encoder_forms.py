"""Further forms of the small transformers, each of which changes one part of ``Encoder``."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from tests.encoders import DEPTH, HEADS, WIDE, WIDTH, Encoder

LOWEST = float(np.finfo("f").min)
SPAN = 6


@dataclass
class Folded(Encoder):
    """Its heads share an axis with its rows, as ``torch.bmm`` needs them."""

    zeroes_masked: bool = False
    masks_folded: bool = False

    def folded(self, x):
        add, c = self.add, self.constant
        heads = add("Transpose", add("Reshape", x, c([0, 0, HEADS, DEPTH])), perm=[0, 2, 1, 3])
        return add("Reshape", heads, add("Concat", c([-1]), add("Shape", heads, start=2), axis=0))

    def scores(self, query, key):
        turned = self.add("Div", self.add("Transpose", key, perm=[0, 2, 1]), self.constant(3.0))
        return self.add("MatMul", query, turned)

    def _attention(self, x):
        add, c = self.add, self.constant
        query, key, value = (self.folded(self._linear(x, WIDTH, WIDTH)) for _ in range(3))
        scores = self.scores(query, key)
        square = add("Shape", scores, start=1)
        pairs = (add("Unsqueeze", "attention_mask", c(axes)) for axes in ([1, 2], [1, 3]))
        hidden = add("Not", add("Cast", add("Mul", *pairs), to=TensorProto.BOOL))
        if self.masks_folded:
            of_heads = add("Add", add("Where", hidden, c(LOWEST), c(0.0)), self._biases())
            masked = add("Add", scores, add("Reshape", of_heads, add("Shape", scores)))
        else:
            split = add("Reshape", scores, add("Concat", c([-1, HEADS]), square, axis=0))
            masked = add("Where", hidden, c(LOWEST), split)
        weights = add("Softmax", masked, axis=-1)
        if self.zeroes_masked:
            weights = add("Where", hidden, c(0.0), weights)
        return self.merged(add("MatMul", add("Reshape", weights, add("Shape", scores)), value))

    def _biases(self):
        return self.add("Gather", self.weight(HEADS, 1, 64, size=1), self._positions, axis=2)

    def merged(self, heads):
        add, c = self.add, self.constant
        shape = add("Concat", c([-1, HEADS]), add("Shape", heads, start=1), axis=0)
        tokens = add("Transpose", add("Reshape", heads, shape), perm=[0, 2, 1, 3])
        return add("Reshape", tokens, c([0, 0, WIDTH]))


@dataclass
class Disentangled(Folded):
    """Its queries, its keys or both also score their distances from each other."""

    terms: str = "queries and keys"
    table: str = "projected"
    distances: str = "shared"
    farthest: int = 2 * SPAN - 2

    def _table(self, rows):
        add, c = self.add, self.constant
        if self.table == "stored":
            heads = self.weight(HEADS, 2 * SPAN, DEPTH)
        else:
            vectors = self._norm(self.weight(1, 2 * SPAN, WIDTH))
            heads = self.folded(self._linear(vectors, WIDTH, WIDTH))
        tiled = add("Tile", heads, add("Concat", rows, c([1, 1]), axis=0))
        return add("Transpose", tiled, perm=[0, 2, 1])

    def _buckets(self, query, key):
        add, c = self.add, self.constant
        apart = add("Sub", add("Unsqueeze", self._positions, c([1])), self._positions)
        roots = add("Cast", add("Sqrt", add("Cast", add("Abs", apart), to=1)), to=TensorProto.INT64)
        buckets = add("Mul", add("Sign", apart), roots)
        if self.distances == "of each head":
            return add("Add", buckets, self._of_each_head())
        if self.distances == "shared":
            return buckets
        length, other = (add("Gather", add("Shape", each), c(1)) for each in (query, key))
        limit = other if self.distances == "behind an If" else c(12)
        results = [[helper.make_tensor_value_info(n, TensorProto.INT64, None)] for n in "ab"]
        turned, same = (
            helper.make_graph([helper.make_node(operator, [buckets], [name])], name, [], result)
            for operator, name, result in zip(("Neg", "Identity"), "ab", results, strict=True)
        )
        test = add("Not", add("Equal", length, limit)) if limit == other else None
        return add(
            "If", test or add("Greater", length, limit), then_branch=turned, else_branch=same
        )

    def _of_each_head(self):
        shifts = self.constant(np.arange(HEADS).reshape(-1, 1, 1))
        rows = self.add("Shape", "input_ids", end=1)
        return self.add("Tile", shifts, self.add("Concat", rows, self.constant([1, 1]), axis=0))

    def scores(self, query, key):
        add, c = self.add, self.constant
        scores, buckets = super().scores(query, key), self._buckets(query, key)
        rows, shape = add("Shape", "input_ids", end=1), add("Shape", scores)

        def term(x, signed):
            places = add("Clip", add("Add", signed, c(SPAN + 1)), c(0), c(self.farthest))
            products = add("MatMul", x, self._table(rows))
            return add("GatherElements", products, add("Expand", places, shape), axis=-1)

        terms = [add("Add", add("Div", term(query, buckets), c(2.0)), c(0.0))] * (
            "queries" in self.terms
        )
        if "keys" in self.terms:
            turned = add("Transpose", term(key, add("Neg", buckets)), perm=[0, 2, 1])
            terms.append(add("Div", turned, c(5.0)))
        return add("Add", scores, add("Add", *terms) if terms[1:] else terms[0])


@dataclass
class Fused(Encoder):
    """One matrix gives its gate and what that gates, and the front of each head is rotated."""

    rotary: str = "written out"
    rotated: int = DEPTH
    rest_of: str = "the same"

    def _activation(self, x):
        add, c = self.add, self.constant
        both = self._linear(x, WIDE, 2 * WIDE)
        gate, up = (add("Slice", both, c([at]), c([at + WIDE]), c([-1])) for at in (0, WIDE))
        return add("Mul", up, add("Mul", gate, add("Sigmoid", gate)))

    def _rotated(self, x):
        add, c, width = self.add, self.constant, self.rotated
        # Long rotary embeddings scale their tables.
        angles = np.outer(np.arange(64), np.tile(0.7 ** np.arange(width // 2), 2)).astype("f")
        cos, sin = (add("Gather", c(f(angles) * 1.2), self._positions) for f in (np.cos, np.sin))

        def cut(tensor, start, stop):
            return add("Slice", tensor, c([start]), c([stop]), c([3]))

        front = cut(x, 0, width)
        halves = add("Neg", cut(front, width // 2, 2**62)), cut(front, 0, width // 2)
        turned = add("Mul", add("Concat", *halves, axis=-1), sin)
        rest = cut(x if self.rest_of == "the same" else add("Relu", x), width, 2**62)
        return add("Concat", add("Add", add("Mul", front, cos), turned), rest, axis=-1)


@dataclass
class QuickGelu(Encoder):
    slope: float = 1.702

    def _activation(self, x):
        return self.add(
            "Mul", x, self.add("Sigmoid", self.add("Mul", x, self.constant(self.slope)))
        )


@dataclass
class Convolved(Folded):
    """Its tokens are patches of the input "x", whose declared shape is ``shape``."""

    shape: tuple = ("N", "C", "H", "W")
    positions: int = 0
    """The number of tokens that it has position embeddings for, or 0 without any."""

    def _attention(self, x):
        add = self.add
        query, key, value = (self.folded(self._linear(x, WIDTH, WIDTH)) for _ in range(3))
        heads = add("MatMul", add("Softmax", self.scores(query, key), axis=-1), value)
        return add("Reshape", self.merged(heads), add("Shape", x))

    def model(self):
        def end(add, c, unused):
            self.nodes.clear()
            self._tensors.clear()
            is_image = len(self.shape) == 4
            x, kernel = ("x", [3, 4, 4]) if is_image else (add("Unsqueeze", "x", c([1])), [1, 40])
            patches = add("Conv", x, self.weight(WIDTH, *kernel), strides=kernel[1:])
            x = add("Transpose", add("Reshape", patches, c([0, 0, -1])), perm=[0, 2, 1])
            x = self._norm(add("Add", x, self.weight(self.positions or 1, WIDTH)))
            return self._norm(self._linear(self._attention(x), WIDTH, WIDTH), x)

        proto = Encoder.model(self, end)
        del proto.graph.input[:]
        proto.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape))
        return proto
