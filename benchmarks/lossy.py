"""The error of each lossy option, on real sentences and photos.

Usage: python -m benchmarks.lossy
"""

import codecs
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

from benchmarks import models
from benchmarks.harness import MIB
from benchmarks.streaming import BERT
from onnxtransform import Input, OnnxTransformer, compress, describe


def sentences() -> list[str]:
    """The aphorisms that ship with Python."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return [line for line in codecs.decode(this.s, "rot13").splitlines() if line]


def show(name, result, exact):
    norms = np.linalg.norm(result, axis=1) * np.linalg.norm(exact, axis=1)
    cosine = ((result * exact).sum(axis=1) / norms).min()
    error = np.abs(result - exact).max() / np.abs(exact).max()
    print(f"{name:32} error {error:.1e}, least cosine {cosine:.6f}")


def activations() -> None:
    """A transformer's layers are one stage, so this takes a convolutional network."""
    tiles = [
        photo[top : top + 224, left : left + 224].transpose(2, 0, 1)
        for photo in load_sample_images().images
        for top in range(0, 201, 50)
        for left in range(0, 401, 200)
    ]
    pixels = (np.float32(tiles) / 255 - 0.45) / 0.225
    table = pa.table({"pixel_values": pa.FixedShapeTensorArray.from_numpy_ndarray(pixels.copy())})

    def classify(**options):
        step = OnnxTransformer(models.exported("microsoft/resnet-50"), **options)
        return np.asarray(step.transform(table))

    exact = classify(backend="ort")
    for storage in (None, "float16", "uint8"):
        result = classify(memory_limit="96MiB", stream_options={"activations": storage})
        show(f"activations={storage}", result, exact)


def weights() -> None:
    path = models.exported(BERT)
    tokenizer = Tokenizer.from_file(str(models.downloaded(BERT, "tokenizer.json")))
    table = pa.table({"ids": [tokenizer.encode(text).ids for text in sentences()]})
    inputs = {"input_ids": Input("ids", pad=0, mask="attention_mask")}

    def embed(model, **options):
        step = OnnxTransformer(model, inputs=inputs, batch_size=2, **options)
        return np.asarray(step.transform(table))

    exact = embed(path, backend="ort")
    for kind in ("float16", "int8", "int4"):
        with tempfile.TemporaryDirectory() as folder:
            small = compress(path, Path(folder, "small.onnx"), weights=kind)
            name = f"weights={kind} ({describe(small).weight_bytes / MIB:.0f} MiB)"
            show(name, embed(small, memory_limit="64MiB"), exact)


if __name__ == "__main__":
    activations()
    weights()
