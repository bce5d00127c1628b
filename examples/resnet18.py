"""Write timm's pretrained ResNet-18 as an ONNX file, without needing PyTorch."""

from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper
from safetensors.numpy import load_file


def write_resnet18(path: Path) -> Path:
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def node(operator: str, inputs: list[str], output: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", [x, f"{conv}.weight"], conv, strides=[stride] * 2, pads=pads)
        statistics = [
            f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")
        ]
        return node("BatchNormalization", [x, *statistics], norm)

    x = node("Relu", [convolve("pixels", "conv1", "bn1", 2)], "relu")
    x = node("MaxPool", [x], "maxpool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        y = node(
            "Relu", [convolve(x, f"{block}.conv1", f"{block}.bn1", 1 + halves)], f"{block}.relu"
        )
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if halves:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = node("Relu", [node("Add", [x, y], f"{block}.sum")], block)
    x = node("Flatten", [node("GlobalAveragePool", [x], "pool")], "features")
    node("Gemm", [x, "fc.weight", "fc.bias"], "logits", transB=1)

    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["N", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", 1000])],
        [onnx.numpy_helper.from_array(w, name) for name, w in weights.items() if w.ndim],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path
