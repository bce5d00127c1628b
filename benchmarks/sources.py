"""Pretrained transformers on our native layers, against the library that they come from."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import torch
import transformers
from sklearn.datasets import load_sample_images

from benchmarks import models
from benchmarks.harness import report
from benchmarks.lossy import sentences
from onnxtransform import Image, OnnxTransformer, Output, Text

LINES = [*sentences(), "Ünïcödé, 字 and CAPITALS!"]


def check(title, path, table, expected, most=1e-4, **options):
    """The error is a share of the largest value, resident and in 64 MiB."""
    for limit in (None, "64MiB"):
        step = OnnxTransformer(path, memory_limit=limit, **options).fit(table)
        assert "Layers" in step.plan_.native
        error = np.abs(np.asarray(step.transform(table)) - expected).max() / np.abs(expected).max()
        report(f"{title}, limit {limit}: error in 1e-6", error * 1e6, most * 1e6, "", at_most=True)


def source_outputs(name, kind=transformers.AutoModel):
    """Each line is run alone, so there is no padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    module = kind.from_pretrained(name, dtype=torch.float32).eval()
    encoded = [tokenizer(line, return_tensors="pt") for line in LINES]
    return [(each.input_ids[0], module(**each)[0][0]) for each in encoded]


def encoders():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    means = np.array([states.mean(0).numpy() for _, states in source_outputs(name)])
    path = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    check(
        "MiniLM",
        path,
        LINES,
        means,
        inputs=Text(0),
        outputs=Output("last_hidden_state", pool="mean"),
    )
    for name in ("google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"):
        firsts = np.array([states[0].numpy() for _, states in source_outputs(name)])
        check(name, models.exported(name), LINES, firsts, inputs=Text(0, tokenizer=name))


def vit():
    name, files = "google/vit-base-patch16-224", []
    images = [PIL.Image.fromarray(each).resize((224, 224)) for each in load_sample_images().images]
    for image in images:
        image.save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    pixels = torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 127.5 - 1
    module = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    table, source = pd.DataFrame({"file": files}), Image("file", mean=0.5, std=0.5)
    check(name, models.exported(name), table, module(pixels).logits.numpy(), inputs=source)


def smollm():
    results = source_outputs(models.SMOLLM, transformers.AutoModelForCausalLM)
    last = np.array([logits[-1].numpy() for _, logits in results])
    likelihoods = np.array(
        [
            [-torch.nn.functional.cross_entropy(logits[:-1], ids[1:]).item()]
            for ids, logits in results
        ]
    )
    for expected, output in [
        (last[:, ::97], Output("logits", pool="last", take=range(0, last.shape[1], 97))),
        (likelihoods, Output("logits", pool="log_likelihood")),
    ]:
        title = f"SmolLM2 in float32, {output.pool}"
        check(title, models.smollm("fp32"), LINES, expected, inputs=Text(0), outputs=output)
    example = Path(__file__).parent.parent / "examples" / "label_with_language_model.py"
    subprocess.run([sys.executable, example, models.smollm("int4")], check=True)


if __name__ == "__main__":
    with torch.no_grad():
        for benchmark in (encoders, vit, smollm):
            benchmark()
