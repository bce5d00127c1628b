"""Targets for the parsers. Each returns whether its input was accepted, and raises on a finding."""

import functools
from fractions import Fraction
from pathlib import Path
from random import Random

import numpy as np
import onnx
from onnx import helper

from fuzz.mutations import change_bytes, change_message, change_text
from onnxtransform import OnnxTransformError, describe
from onnxtransform._core.byte_sizes import parse_bytes
from onnxtransform._model.model import open_model
from onnxtransform._source.locating import locate

GRAPHS = [
    "g (float[N,300] x) => (float[N,300] y) { a = Add(x, w) c = Constant<value=float[2] {1, 2}>() y = Mul(a, v) }",
    """g (float[N,300] x, bool b, seq(optional(float[2])) s) => (y) { y = If(b) <
        then_branch = t () => (r) { r = Add(x, w) }, else_branch = e () => (r) { r = local.F<k=2>(x) }> }
    <domain: "local", opset_import: ["" : 17]> F <k> (a) => (b) { c = Constant<value_int: int = @k>() b = Pow(a, c) }""",
]
MODEL_TXT = """c:Conv*input:x(1,2,3,3);w_nchw.bin(float32:2,2,1,1);b.bin(float16:2)*output:c(1,2,3,3)*strides:1,1
m:Mul*input:c(1,2,3,3);q.bin(uint8[0.5,3]:4)*output:m_2F_(1,2,3,3)
r:Reshape*input:m_2F_(1,2,3,3);s.bin(int64:2)*output:r(1,18)*allowzero:0
z:Resize*input:c(1,2,3,3);;w_nhwc.bin(float32:4)*output:z(1,2,6,6)*mode:nearest
k:ConstantOfShape*input:s.bin(int64:2)*output:k(1,18)*value:1.5
g:Gather*input:r(1,18);i(0)*output:g(1,0)*axis:1
u:Unsqueeze*input:g(1,0)*output:u(1,1,0)
"""


@functools.cache
def _seeds(folder: Path) -> list[bytes]:
    (folder / "data").write_bytes(bytes(2400))
    seeds = []
    for text in GRAPHS:
        proto = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : 17, "local" : 1]> {text}'
        )
        outside = onnx.TensorProto(name="e", data_type=1, dims=[300], data_location=1)
        for key, value in {"location": "data", "offset": "1200", "length": "1200"}.items():
            outside.external_data.add(key=key, value=value)
        proto.graph.initializer.extend(
            [
                onnx.numpy_helper.from_array(np.arange(300, dtype="f"), "w"),
                helper.make_tensor("v", onnx.TensorProto.FLOAT, [300], range(300)),
                helper.make_tensor("i", onnx.TensorProto.INT64, [2, 150], range(-300, 0)),
                outside,
            ]
        )
        seeds.append(proto.SerializeToString())
    return seeds


def protobuf(random: Random, folder: Path) -> bool:
    """A model opens or is refused with our error, and its weights are those that protobuf reads."""
    data = random.choice(_seeds(folder))
    if random.random() < 0.6:
        proto = onnx.ModelProto.FromString(data)
        for _ in range(random.choice([1, 1, 2, 5])):
            change_message(random, proto)
        data = proto.SerializeToString()
    else:
        data = change_bytes(random, data)
    (path := folder / "model.onnx").write_bytes(data)
    try:
        repr(describe(path))
        model = open_model(locate(path))
        ours = {
            t.name: w.read() for t in model.proto.graph.initializer if (w := model.weight_of(t))
        }
    except OnnxTransformError:
        return False
    tensors = onnx.ModelProto.FromString(data).graph.initializer
    for tensor in tensors:
        alone = sum(each.name == tensor.name for each in tensors) == 1
        if tensor.name in ours and alone and tensor.data_location != onnx.TensorProto.EXTERNAL:
            theirs = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
            assert ours[tensor.name].tobytes() == theirs
    return True


def model_txt(random: Random, folder: Path) -> bool:
    if not (path := folder / "model.txt").exists():
        for name, size in {"w_nhwc": 16, "b": 4, "q": 4, "s": 16}.items():
            (folder / f"{name}.bin").write_bytes(bytes(size))
    data = change_text(random, MODEL_TXT).encode()
    path.write_bytes(change_bytes(random, data) if random.random() < 0.2 else data)
    try:
        repr(describe(path))
    except OnnxTransformError:
        return False
    return True


def sizes(random: Random, folder: Path) -> bool:
    """A size is refused with our error, or is its number times its unit."""
    number, unit = (
        random.choice(["256", "1.5", "0.001", "9" * 20]),
        random.choice(["", "B", "kB", "MiB", "tib"]),
    )
    text = change_text(random, f"{number} {unit}")
    if random.random() < 0.5:
        text = change_bytes(random, text.encode()).decode(errors="replace")
    try:
        count = parse_bytes(text)
    except OnnxTransformError:
        return False
    digits = text.strip().rstrip("bBiIkKmMgGtT")
    unit = text.strip().removeprefix(digits).lower().removesuffix("b")
    factor = (1024 if "i" in unit else 1000) ** ("kmgt".index(unit[0]) + 1 if unit else 0)
    assert count == int(Fraction(digits) * factor) > 0
    return True
