"""The large models of the benchmarks. Each is made once, and kept outside the repository."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.decoders import Decoder

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "onnxtransform-benchmarks"


def exported(name: str) -> Path:
    path = CACHE / name.split("/")[1] / "model.onnx"
    if not path.exists():
        subprocess.run([sys.executable, "-m", "benchmarks.export_models", name, path], check=True)
    return path


def downloaded(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def minilm_int8() -> Path:
    return downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def smollm(precision: str) -> Path:
    folder = CACHE / f"SmolLM2-135M-Instruct-{precision}"
    if not (folder / "model.onnx").exists():
        options = f"-m {SMOLLM} -p {precision} -e cpu --extra_options hf_token=false".split()
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        subprocess.run([*builder, "-o", folder, "-c", folder / "cache", *options], check=True)
    return folder / "model.onnx"


def _gguf(name, vocabulary, width, wide, layers, heads, groups, tied) -> Path:
    """A Llama's shape for llama.cpp, with random weights in Q4_0, which has blocks of 32."""
    import gguf

    path = CACHE / f"{name}.gguf"
    if path.exists():
        return path
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)
    writer.add_context_length(8192)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(wide)
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_layer_norm_rms_eps(1e-5)
    keys = width // heads * groups
    layer = {"attn_norm": [width], "ffn_norm": [width], "ffn_down": [width, wide]}
    widths = {"attn_q": width, "attn_k": keys, "attn_v": keys, "attn_output": width}
    layer |= {name: [n, width] for name, n in (widths | {"ffn_gate": wide, "ffn_up": wide}).items()}
    shapes = {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    shapes |= {"token_embd": [vocabulary, width], "output_norm": [width]}
    shapes |= {} if tied else {"output": [vocabulary, width]}
    for name, shape in shapes.items():
        if shape[1:]:  # a block is a float16 scale and 16 bytes
            blocks = random.integers(0, 2**16, (shape[0], shape[1] // 32, 9), np.uint16)
            scales = (random.random(blocks.shape[:2], np.float32) - 0.5) * shape[1] ** -0.5
            blocks[..., 0] = scales.astype(np.float16).view(np.uint16)
            values = blocks.view(np.uint8).reshape(shape[0], -1)
            writer.add_tensor(f"{name}.weight", values, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
        else:
            writer.add_tensor(f"{name}.weight", random.random(shape, np.float32) + 0.5)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def smollm_gguf() -> Path:
    return _gguf("SmolLM2-135M", 49_152, 576, 1536, layers=30, heads=9, groups=3, tied=True)


def mistral_gguf() -> Path:
    return _gguf("Mistral-7B", 32_000, 4096, 14_336, layers=32, heads=32, groups=8, tied=False)


def mistral_int4() -> Path:
    path = CACHE / "mistral-7b-shape" / "model.onnx"
    sizes = {"vocabulary": 32_000, "width": 4096, "wide": 14_336, "positions": 32_768}
    decoder = Decoder(**sizes, layers=32, heads=32, groups=8, accuracy=4)
    return path if path.exists() else decoder.save(path)


def _save(path: Path, nodes, inputs, output, tensors=()) -> Path:
    declared = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", *s]) for n, s in inputs.items()
    ]
    result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, path.parent.name, declared, [result], tensors)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


def dense_8gib() -> Path:
    """Layers 8,192 wide, of 256 MiB each, around one 16,384-square matrix of 1 GiB."""
    path = CACHE / "dense-8gib" / "model.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    widths = [8192] * 13 + [16384] * 2 + [8192] * 13 + [16]
    random = np.random.default_rng(0)
    nodes, tensors = [], []
    with open(path.with_name("weights"), "wb") as file:
        for layer, shape in enumerate(itertools.pairwise(widths)):
            start, bound = file.tell(), np.float32((6 / shape[0]) ** 0.5)
            for _ in range(shape[0] // 1024):
                ((random.random((1024, shape[1]), np.float32) * 2 - 1) * bound).tofile(file)
            tensor = TensorProto(
                name=f"w{layer}",
                data_type=TensorProto.FLOAT,
                dims=shape,
                data_location=TensorProto.EXTERNAL,
            )
            for key, value in (
                ("location", "weights"),
                ("offset", start),
                ("length", file.tell() - start),
            ):
                tensor.external_data.add(key=key, value=str(value))
            tensors.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", tensor.name], [f"y{layer}"]))
            nodes.append(helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"]))
        file.flush()
        os.fsync(file.fileno())  # dirty pages cannot be evicted for a cold run
    return _save(path, nodes[:-1], {"x0": [8192]}, nodes[-2].output[0], tensors)


def attention_block() -> Path:
    """Self-attention with 8 heads of 64, as exporters write it."""
    random = np.random.default_rng(0)
    constants = {f"w{n}": random.standard_normal((512, 512), np.float32) / 512**0.5 for n in "qkvo"}
    constants |= {
        "split": np.array([0, 0, 8, 64]),
        "merge": np.array([0, 0, 512]),
        "root": np.float32(8),
    }
    make = helper.make_node
    nodes = []
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [
            make("MatMul", ["x", f"w{name}"], [f"{name}_all"]),
            make("Reshape", [f"{name}_all", "split"], [f"{name}_heads"]),
            make("Transpose", [f"{name}_heads"], [name], perm=order),
        ]
    nodes += [
        make("MatMul", ["q", "k"], ["products"]),
        make("Div", ["products", "root"], ["scores"]),
        make("Softmax", ["scores"], ["weights"], axis=-1),
        make("MatMul", ["weights", "v"], ["heads"]),
        make("Transpose", ["heads"], ["tokens"], perm=[0, 2, 1, 3]),
        make("Reshape", ["tokens", "merge"], ["merged"]),
        make("MatMul", ["merged", "wo"], ["y"]),
        make("ReduceMax", ["y"], ["pooled"], axes=[1], keepdims=0),
    ]
    tensors = [
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    ]
    return _save(
        CACHE / "attention" / "model.onnx", nodes, {"x": ["tokens", 512]}, "pooled", tensors
    )
