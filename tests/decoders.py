"""Decoders with random weights, in the form in which onnxruntime-genai writes them."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


@dataclass
class Decoder:
    vocabulary: int = 100
    width: int = 64
    wide: int = 96
    layers: int = 2
    heads: int = 4
    groups: int = 2
    positions: int = 256
    bits: int = 4
    block: int = 32
    accuracy: int = 0
    attention: dict = field(default_factory=dict)

    def save(self, path):
        """The weights go into a second file, one at a time."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._random, self._nodes, self._tensors = np.random.default_rng(0), [], []
        with open(path.with_name("weights"), "wb") as self._file:
            graph = self._graph()
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path

    def _stored(self, values):
        tensor = numpy_helper.from_array(np.asarray(values), f"w{len(self._tensors)}")
        if len(tensor.raw_data) > 1024:
            onnx.external_data_helper.set_external_data(
                tensor, "weights", self._file.tell(), len(tensor.raw_data)
            )
            self._file.write(tensor.raw_data)
            tensor = TensorProto(
                name=tensor.name,
                data_type=tensor.data_type,
                dims=tensor.dims,
                data_location=TensorProto.EXTERNAL,
                external_data=tensor.external_data,
            )
        self._tensors.append(tensor)
        return tensor.name

    def _add(self, operator, *inputs, outputs=None, **attributes):
        domain, _, operator = operator.replace("ms.", "com.microsoft.").rpartition(".")
        outputs = outputs or [f"t{len(self._nodes)}"]
        self._nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def _quantized(self, rows, depth, size):
        blocks = -(-depth // self.block)
        shape = rows, blocks, self.block * self.bits // 8
        values = self._random.integers(0, 256, shape, np.uint8)
        scales = self._random.random((rows, blocks), np.float32) - 0.5
        return values, self._stored(scales * np.float32(size * 12 / 2**self.bits))

    def _linear(self, x, depth, width, **named):
        values, scales = self._quantized(width, depth, depth**-0.5)
        sizes = {"K": depth, "N": width, "bits": self.bits, "block_size": self.block}
        inputs = x, self._stored(values), scales
        return self._add("ms.MatMulNBits", *inputs, accuracy_level=self.accuracy, **sizes, **named)

    def _gain(self):
        return self._stored(self._random.random(self.width, np.float32) + 0.5)

    def _norm(self, skip, x):
        outputs = [f"t{len(self._nodes)}", "", "", f"sum{len(self._nodes)}"]
        operator = "ms.SkipSimplifiedLayerNormalization"
        return self._add(operator, skip, x, self._gain(), outputs=outputs, epsilon=1e-5), outputs[3]

    def _graph(self):
        add, width, depth = self._add, self.width, self.width // self.heads
        lengths = add("ReduceSum", "attention_mask", self._stored([1]), keepdims=0)
        lasts = add("Cast", add("Sub", lengths, self._stored([1])), to=TensorProto.INT32)
        total = add("Gather", add("Shape", "attention_mask"), self._stored(1))
        total = add("Cast", total, to=TensorProto.INT32)
        angles = np.outer(np.arange(self.positions), 1e4 ** -np.linspace(0, 1, depth // 2))
        rotation = [self._stored(each(angles).astype(np.float32)) for each in (np.cos, np.sin)]
        table, scales = self._quantized(self.vocabulary, width, 1)
        table = self._stored(table.reshape(self.vocabulary, -1))
        sizes = {"bits": self.bits, "block_size": self.block}
        skip = add("ms.GatherBlockQuantized", table, "input_ids", scales, **sizes)
        x = add("SimplifiedLayerNormalization", skip, self._gain(), epsilon=1e-5)
        caches = [f"{i}.{part}" for i in range(self.layers) for part in ("key", "value")]
        for layer in range(self.layers):
            past, present = ([f"{n}.{layer}.{p}" for p in ("key", "value")] for n in _CACHES)
            joined = self._linear(x, width, (self.heads + 2 * self.groups) * depth)
            options = {"num_heads": self.heads, "kv_num_heads": self.groups, "do_rotary": 1}
            inputs, outputs = (
                (joined, "", "", *past, lasts, total, *rotation),
                [f"a{layer}", *present],
            )
            x = add("ms.GroupQueryAttention", *inputs, outputs=outputs, **options | self.attention)
            x, skip = self._norm(skip, self._linear(x, width, width))
            gate, up = (self._linear(x, width, self.wide) for _ in range(2))
            x = add("Mul", add("Mul", gate, add("Sigmoid", gate)), up)
            x, skip = self._norm(skip, self._linear(x, self.wide, width))
        self._linear(x, width, self.vocabulary, outputs=["logits"])

        declare = helper.make_tensor_value_info
        past, present = (
            [declare(f"{n}.{c}", TensorProto.FLOAT, ["N", self.groups, n, "D"]) for c in caches]
            for n in _CACHES
        )
        ids = [declare(n, TensorProto.INT64, ["N", "T"]) for n in ("input_ids", "attention_mask")]
        logits = declare("logits", TensorProto.FLOAT, ["N", "T", self.vocabulary])
        return helper.make_graph(
            self._nodes, "decoder", ids + past, [logits, *present], self._tensors
        )


_CACHES = "past_key_values", "present"
