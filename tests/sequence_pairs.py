"""Small transformers with two runs of tokens: two towers, and an encoder with a decoder."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from tests.encoders import DEPTH, HEADS, WIDE, WIDTH, Encoder

QUERIES = 5
_LOWEST = float(np.finfo("f").min)


@dataclass
class Pair(Encoder):
    """It reads "source" with "source_mask", and "target" with "target_mask"."""

    hides_source: bool = True
    """Whether cross-attention masks the source's padding."""
    causal_across: bool = False

    def model(self, end=lambda add, constant, hidden: hidden):
        self.begin()
        self.table = self.weight(self.vocabulary, WIDTH, size=1)
        self.declared = {}
        y = end(self.add, self.constant, self.body())
        self.nodes.append(helper.make_node("Identity", [y], ["y"]))
        return self.finish(
            [helper.make_tensor_value_info(n, *kind) for n, kind in self.declared.items()]
        )

    def body(self):
        return self.decoded(self.embedded("target"), self.memory())

    def memory(self):
        return self.encoded(self.embedded("source"), "source")

    def input(self, name, *axes, kind=TensorProto.INT64):
        self.declared[name] = kind, ["N", *axes]
        return name

    def mask(self, side):
        return self.input(f"{side}_mask", f"{side} tokens")

    def positions(self, x):
        add, c = self.add, self.constant
        return add("Range", c(0), add("Gather", add("Shape", x), c(1)), c(1))

    def embedded(self, side):
        x = self.add("Gather", self.table, ids := self.input(side, f"{side} tokens"))
        places = self.add("Gather", self.weight(400, WIDTH, size=1), self.positions(ids))
        return self._norm(self.add("Add", x, places))

    def encoded(self, x, side):
        for _ in range(self.layers):
            x = self.fed_forward(self.attended(x, x, x, x, self.mask(side)))
        return x

    def decoded(self, x, memory, side="target"):
        mask = self.mask("source") if self.hides_source else ""
        for _ in range(self.layers):
            x = self.attended(x, x, x, x, side and self.mask(side), causal=True)
            x = self.fed_forward(self.attended(x, x, memory, memory, mask, self.causal_across))
        return x

    def fed_forward(self, x):
        wide = self._activation(self._linear(x, WIDTH, WIDE))
        return self._norm(self._linear(wide, WIDE, WIDTH), x)

    def heads(self, x):
        split = self.add("Reshape", x, self.constant([0, 0, HEADS, DEPTH]))
        return self.add("Transpose", split, perm=[0, 2, 1, 3])

    def attended(self, x, queries, keys, values, mask, causal=False):
        """The keys and the values may be a list that has one tensor with split heads."""
        add, c, sources = self.add, self.constant, (queries, keys, values)
        merged = [s[0] if type(s) is list else self._linear(s, WIDTH, WIDTH) for s in sources]
        if self.attention == "ms.MultiHeadAttention":
            bias = "" if type(keys) is list else self.weight(3 * WIDTH)
            mask = mask and add("Cast", mask, to=TensorProto.INT32)
            options = {"num_heads": HEADS, "unidirectional": int(causal)}
            result = add(self.attention, *merged, bias, mask, **options)
            return self._norm(self._linear(result, WIDTH, WIDTH), x)
        pairs = zip(sources, merged, strict=True)
        query, key, value = (m if type(s) is list else self.heads(m) for s, m in pairs)
        own = add("Unsqueeze", self.positions(merged[0]), c([1]))
        if mask:  # with a row for each query, as transformers makes it
            seen = add("Cast", add("Unsqueeze", mask, c([1, 2])), to=TensorProto.BOOL)
            mask = add("And", seen, add("GreaterOrEqual", own, c(0)))
        if self.attention == "Attention":
            heads = add("Attention", query, key, value, mask, is_causal=int(causal))
        else:
            scores = add("MatMul", query, add("Transpose", key, perm=[0, 1, 3, 2]))
            scores = add("Mul", scores, c(DEPTH**-0.5))
            earlier = causal and add("LessOrEqual", self.positions(merged[1]), own)
            for each in filter(None, [mask, earlier]):
                scores = add("Add", scores, add("Where", each, c(0.0), c(_LOWEST)))
            heads = add("MatMul", add("Softmax", scores), value)
        result = add("Reshape", add("Transpose", heads, perm=[0, 2, 1, 3]), c([0, 0, WIDTH]))
        return self._norm(self._linear(result, WIDTH, WIDTH), x)


class Classifier(Pair):
    """As in BART's, the decoder reads the source too, and has only its causal mask."""

    def body(self):
        return self.decoded(self.embedded("source"), self.memory(), side="")


class Towers(Pair):
    """The product of the first vectors of two encoders."""

    def body(self):
        vectors = (self.encoded(self.embedded(side), side) for side in ("source", "target"))
        return self.add("Mul", *(self.add("Gather", x, self.constant(0), axis=1) for x in vectors))


class Interrupted(Pair):
    """An operator that is never native lies between the encoder and the decoder."""

    def memory(self):
        return self.add("Softsign", super().memory())


class Decoder(Pair):
    """The source is the encoder's vectors."""

    def memory(self):
        return self.input("source", "source tokens", WIDTH, kind=TensorProto.FLOAT)


class CachedDecoder(Pair):
    """The source is the keys and the values of cross-attention, with split heads."""

    def memory(self):
        return [self.input("source", HEADS, "source tokens", DEPTH, kind=TensorProto.FLOAT)]


class Detector(Pair):
    """As in DETR, learned queries start from zeros, and positions join the queries and the keys."""

    def body(self):
        add, c = self.add, self.constant
        x = add("Gather", self.table, self.input("source", "source tokens"))
        places = add("Gather", self.weight(400, WIDTH, size=1), self.positions(x))
        for _ in range(self.layers):
            placed = add("Add", x, places)
            x = self.fed_forward(self.attended(x, placed, placed, x, self.mask("source")))
        repeats = add("Concat", add("Shape", x, end=1), c([1, 1]), axis=0)
        learned = add("Tile", self.weight(1, QUERIES, WIDTH), repeats)
        y = add("ConstantOfShape", add("Shape", learned))
        for _ in range(self.layers):
            placed = add("Add", y, learned)
            y = self.attended(y, placed, placed, y, "")
            queries, keys = add("Add", y, learned), add("Add", x, places)
            y = self.fed_forward(self.attended(y, queries, keys, x, self.mask("source")))
        return y
