"""The error of each lossy option, on BERT-base's embeddings of real sentences.

Usage: python -m benchmarks.lossy
"""

import codecs
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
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


def main() -> None:
    path = models.exported(BERT)
    tokenizer = Tokenizer.from_file(str(models.downloaded(BERT, "tokenizer.json")))
    table = pa.table({"ids": [tokenizer.encode(text).ids for text in sentences()]})
    inputs = {"input_ids": Input("ids", pad=0, mask="attention_mask")}

    def embed(model, **options):
        step = OnnxTransformer(model, inputs=inputs, batch_size=2, **options)
        return np.asarray(step.transform(table))

    exact = embed(path, backend="ort")

    def show(name, result):
        norms = np.linalg.norm(result, axis=1) * np.linalg.norm(exact, axis=1)
        cosine = ((result * exact).sum(axis=1) / norms).min()
        error = np.abs(result - exact).max() / np.abs(exact).max()
        print(f"{name:32} error {error:.1e}, least cosine {cosine:.6f}")

    for storage in (None, "float16", "uint8"):
        show(
            f"activations={storage}",
            embed(path, memory_limit="64MiB", stream_options={"activations": storage}),
        )
    for weights in ("float16", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            small = compress(path, Path(folder, "small.onnx"), weights=weights)
            show(
                f"weights={weights} ({describe(small).weight_bytes / MIB:.0f} MiB)",
                embed(small, memory_limit="64MiB"),
            )


if __name__ == "__main__":
    main()
