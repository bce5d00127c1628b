"""Small transformers with random weights, in each form in which exporters write their parts."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH, HEADS, WIDE = 50, 48, 4, 72
DEPTH = WIDTH // HEADS


@dataclass
class Encoder:
    norm: str = "operator"
    attention: str = "written out"
    activation: str = "erf"
    linear: str = "MatMul"
    rotary: str = ""
    causal: bool = False
    groups: int = HEADS
    layers: int = 2
    vocabulary: int = VOCABULARY

    def model(self, end=lambda add, constant, hidden: hidden):
        """Its output is "y". ``end`` may append nodes to the hidden states."""
        self.begin()
        add, c = self.add, self.constant
        self._shape = add("Shape", "input_ids")
        self._positions = add("Range", c(0), add("Gather", self._shape, c(1)), c(1))
        self.table = self.weight(self.vocabulary, WIDTH, size=1)
        x = add("Gather", self.table, "input_ids")
        x = self._norm(add("Add", x, add("Gather", self.weight(64, WIDTH), self._positions)))
        for _ in range(self.layers):
            x = self._norm(self._linear(self._attention(x), WIDTH, WIDTH), x)
            wide = self._activation(self._linear(x, WIDTH, WIDE))
            x = self._norm(self._linear(wide, WIDE, WIDTH), x)
        self.nodes.append(helper.make_node("Identity", [end(add, c, x)], ["y"]))
        declare = helper.make_tensor_value_info
        inputs = [
            declare(n, TensorProto.INT64, ["N", "T"]) for n in ("input_ids", "attention_mask")
        ]
        return self.finish(inputs)

    def begin(self):
        self._random, self._numbers = np.random.default_rng(0), itertools.count()
        self.nodes, self._tensors = [], []

    def finish(self, inputs):
        output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "encoder", inputs, [output], self._tensors)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def add(self, operator, *inputs, outputs=1, **attributes):
        domain, _, operator = operator.replace("ms.", "com.microsoft.").rpartition(".")
        names = [f"t{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, domain=domain, **attributes))
        return names if outputs > 1 else names[0]

    def constant(self, value):
        value = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self._tensors.append(numpy_helper.from_array(value, f"w{next(self._numbers)}"))
        return self._tensors[-1].name

    def _values(self, *shape, size=None):
        return (self._random.standard_normal(shape) * (size or shape[0] ** -0.5)).astype("f")

    def weight(self, *shape, size=None):
        return self.constant(self._values(*shape, size=size))

    def _rows_and_tokens(self, *sizes):
        return self.add("Concat", self._shape, self.constant(sizes), axis=0)

    def _linear(self, x, depth, width):
        add, c, bias = self.add, self.constant, self.weight(width)
        if self.linear == "Gemm":
            flat = add("Reshape", x, c([-1, depth]))
            result = add("Gemm", flat, self.weight(width, depth, size=0.15), bias, transB=1)
            return add("Reshape", result, self._rows_and_tokens(width))
        weight = self.weight(depth, width)
        if self.linear == "float16":
            weight = add("Cast", c(self._values(depth, width).astype("e")), to=TensorProto.FLOAT)
        return add("Add", bias, add("MatMul", x, weight))

    def _norm(self, x, skip=None):
        add, c = self.add, self.constant
        gain, bias = c(1 + self._values(WIDTH)), self.weight(WIDTH)
        if self.norm == "skip" and skip:
            return add("ms.SkipLayerNormalization", x, skip, gain, bias, self.weight(WIDTH))
        x = add("Add", x, skip) if skip else x
        if self.norm == "RMS":
            return add("RMSNormalization", x, gain, epsilon=1e-3)
        if "written out" not in self.norm:
            return add("LayerNormalization", x, gain, bias, epsilon=1e-3)
        if "RMS" not in self.norm:
            x = add("Sub", x, add("ReduceMean", x, c([-1])))
        root = add("Sqrt", add("Add", add("ReduceMean", add("Pow", x, c(2.0)), c([2])), c(1e-3)))
        if "RMS" in self.norm:
            return add("Mul", gain, add("Mul", x, add("Reciprocal", root)))
        return add("Add", add("Mul", add("Div", x, root), gain), bias)

    def _activation(self, x):
        add, c = self.add, self.constant
        match self.activation:
            case "erf":
                curve = add("Erf", add("Div", x, c(2**0.5)))
                return add("Mul", add("Mul", x, add("Add", curve, c(1.0))), c(0.5))
            case "tanh":
                cubic = add("Add", x, add("Mul", add("Pow", x, c(3.0)), c(0.044715)))
                curve = add("Tanh", add("Mul", cubic, c(math.sqrt(2 / math.pi))))
                return add("Mul", add("Mul", x, c(0.5)), add("Add", curve, c(1.0)))
            case "gated":
                return add("Mul", add("Mul", x, add("Sigmoid", x)), self._linear(x, WIDE, WIDE))
            case "ms.BiasGelu" | "ms.FastGelu":
                return add(self.activation, x, self.weight(WIDE))
        return add(self.activation, x)

    def _rotated(self, x):
        add, c = self.add, self.constant
        angles = np.outer(np.arange(64), 0.7 ** np.arange(DEPTH // 2)).astype("f")
        positions = add("Expand", self._positions, self._shape)
        if self.rotary == "ms":
            return add("ms.RotaryEmbedding", x, positions, c(np.cos(angles)), c(np.sin(angles)))
        if self.rotary != "written out":
            width = 8 if self.rotary == "partial" else DEPTH
            caches = (c(each(angles[:, : width // 2])) for each in (np.cos, np.sin))
            options = {
                "interleaved": int(self.rotary == "interleaved"),
                "rotary_embedding_dim": width,
            }
            return add("RotaryEmbedding", x, *caches, positions, **options)
        own = add("Gather", c(np.tile(angles, 2)), self._positions)
        first, second = add("Split", x, outputs=2, axis=3, num_outputs=2)
        turned = add("Concat", add("Neg", second), first, axis=-1)
        return add("Add", add("Mul", x, add("Cos", own)), add("Mul", turned, add("Sin", own)))

    def _attention(self, x):
        add, c, causal = self.add, self.constant, int(self.causal)
        keys = add("Cast", "attention_mask", to=TensorProto.INT32)
        options = {"num_heads": HEADS, "unidirectional": causal}
        if self.attention == "ms.Attention":
            lengths = add("ReduceSum", keys, c([1]), keepdims=0)
            weights = self.weight(WIDTH, 3 * WIDTH), self.weight(3 * WIDTH)
            return add("ms.Attention", x, *weights, lengths, **options)
        counts = HEADS, self.groups, self.groups
        merged = [self._linear(x, WIDTH, count * DEPTH) for count in counts]
        if self.attention == "ms.MultiHeadAttention":
            return add("ms.MultiHeadAttention", *merged, self.weight(3 * WIDTH), keys, **options)
        split = (add("Reshape", each, self._rows_and_tokens(-1, DEPTH)) for each in merged)
        query, key, value = (add("Transpose", each, perm=[0, 2, 1, 3]) for each in split)
        if self.rotary:
            query, key = self._rotated(query), self._rotated(key)
        seen = add("Cast", add("Unsqueeze", "attention_mask", c([1, 2])), to=TensorProto.BOOL)
        earlier = add("LessOrEqual", self._positions, add("Unsqueeze", self._positions, c([1])))
        if self.attention == "Attention":
            seen = add("And", seen, add("Or", earlier, c(True)))
            heads = add("Attention", query, key, value, seen, is_causal=causal)
        else:
            key, value = self._repeated(key), self._repeated(value)
            scores = add("MatMul", query, add("Transpose", key, perm=[0, 1, 3, 2]))
            scores = add("Div", scores, c(DEPTH**0.5))
            if self.causal:
                scores = add("Where", earlier, scores, c(float(np.finfo("f").min)))
            if self.attention == "biased":
                biases = add("Gather", self.weight(HEADS, 1, 64, size=1), self._positions, axis=2)
                scores = add("Add", scores, biases)
            if self.attention == "capped":
                scores = add("Tanh", scores)
            if self.attention != "unmasked":
                scores = add("Add", scores, add("Where", seen, c(0.0), c(-1e4)))
            heads = add("MatMul", add("Softmax", scores, axis=-1), value)
        tokens = add("Transpose", heads, perm=[0, 2, 1, 3])
        return add("Reshape", tokens, self._rows_and_tokens(WIDTH))

    def _repeated(self, x):
        if self.groups == HEADS:
            return x
        add, c = self.add, self.constant
        copies = add("Expand", add("Unsqueeze", x, c([2])), c([1, 1, HEADS // self.groups, 1, 1]))
        return add("Reshape", copies, c([0, HEADS, -1, DEPTH]))


def with_vocabulary(encoder, tied=False):
    """The model, ending in logits."""

    def end(add, constant, hidden):
        if tied:
            return add("MatMul", hidden, add("Transpose", encoder.table))
        return add(
            "Add",
            add("MatMul", hidden, encoder.weight(WIDTH, encoder.vocabulary)),
            encoder.weight(encoder.vocabulary, size=1),
        )

    return encoder.model(end)
