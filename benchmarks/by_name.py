"""Public models by name, against sentence-transformers and transformers' pipelines."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import torch
import transformers
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.datasets import load_sample_images

from benchmarks.harness import report
from benchmarks.lossy import sentences
from benchmarks.models import CACHE
from onnxtransform import OnnxClassifier, OnnxTransformer

TEXTS = [
    *sentences()[:8],
    "Ada Lovelace met Charles Babbage in London, and wrote to Michael Faraday's Royal Institution.",
    "  Zoë Müller-Lüdenscheidt (Siemens AG) flew from São Paulo to 東京 🙂 on 3 May.",
    "The U.S.-based Johnson & Johnson hired O'Brien in New York City.",
]


def exported(name, kind):
    """A folder with the repository's configuration, and an export of its network."""
    folder = CACHE / "by-name" / name.split("/")[1]
    if not (folder / "model.onnx").exists():
        source = snapshot_download(name, allow_patterns=["*.json", "*.txt"])
        shutil.copytree(source, folder, dirs_exist_ok=True)
        module = kind.from_pretrained(name).eval()
        mask = torch.tensor([[1] * 8, [1] * 4 + [0] * 4])
        examples = {"input_ids": mask * 5, "attention_mask": mask}
        if kind is transformers.AutoModelForImageClassification:
            examples = {"pixel_values": torch.zeros(2, 3, 224, 224)}
        elif "cross-encoder" in name:
            examples["token_type_ids"] = mask * 0
        output = "last_hidden_state" if kind is transformers.AutoModel else "logits"
        axes = {0: "rows"} if "pixel_values" in examples else {0: "rows", 1: "tokens"}
        torch.onnx.export(
            _Named(module, [*examples]).eval(),
            tuple(examples.values()),
            folder / "model.onnx",
            input_names=[*examples],
            output_names=[output],
            dynamic_axes={**dict.fromkeys(examples, axes), output: {0: "rows"}},
            opset_version=17,
            dynamo=False,
        )
    return Path(folder)


class _Named(torch.nn.Module):
    def __init__(self, module, names):
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs):
        return self.module(**dict(zip(self.names, inputs, strict=True)))[0]


def close(title, result, expected):
    error = np.abs(np.asarray(result, float) - np.asarray(expected)).max()
    report(f"{title}: difference in 1e-6", error * 1e6, 100, "", at_most=True)


def embedders():
    for name in ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"):
        ours = OnnxTransformer(exported(name, transformers.AutoModel)).transform(TEXTS)
        close(name, ours, SentenceTransformer(name).encode(TEXTS))
    name, pairs = "cross-encoder/ms-marco-MiniLM-L6-v2", list(zip(TEXTS, TEXTS[::-1], strict=True))
    folder = exported(name, transformers.AutoModelForSequenceClassification)
    ours = OnnxTransformer(folder, inputs=[0, 1]).transform(pairs)
    close(name, ours[:, 0], CrossEncoder(name).predict(pairs))


def other_modules():
    """MiniLM's network, as sentence-transformers saves it with other modules and a prompt."""
    name, prompts = "sentence-transformers/all-MiniLM-L6-v2", {"query": "query: "}
    for mode in ("cls", "lasttoken"):
        parts = [modules.Transformer(name), modules.Pooling(384, mode), modules.Dense(384, 50)]
        source = SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name="query")
        with tempfile.TemporaryDirectory() as folder:
            source.save(folder, create_model_card=False)
            shutil.copy(exported(name, transformers.AutoModel) / "model.onnx", folder)
            ours = OnnxTransformer(folder).transform(TEXTS)
        close(f"{mode}, a dense module and a prompt", ours, source.encode(TEXTS))


def classifiers():
    photos = [PIL.Image.fromarray(each) for each in load_sample_images().images]
    text, image = (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "microsoft/resnet-50",
    )
    for name, cells in ((text, TEXTS), (image, photos), ("google/vit-base-patch16-224", photos)):
        kind = "Sequence" if name == text else "Image"
        folder = exported(name, getattr(transformers, f"AutoModelFor{kind}Classification"))
        task = "text-classification" if name == text else "image-classification"
        best = [each[0] for each in transformers.pipeline(task, name)(cells, top_k=2)]
        table = pd.DataFrame({"cell": np.fromiter(cells, object)})
        ours = OnnxTransformer(folder).transform(table)
        labels = [each["label"] for each in best]
        assert list(ours.label) == list(OnnxClassifier(folder).predict(table)) == labels
        close(name, ours.iloc[:, 1:].max(axis=1), [each["score"] for each in best])


def entities():
    name = "dslim/bert-base-NER"
    folder = exported(name, transformers.AutoModelForTokenClassification)
    found = OnnxTransformer(folder).transform(pd.DataFrame({"text": TEXTS})).entities
    source = transformers.pipeline("token-classification", name, aggregation_strategy="first")
    ours, theirs = ([e for row in rows for e in row] for rows in (found, source(TEXTS)))
    spans = [(e["start"], e["end"], e["label"]) for e in ours]
    assert spans == [(e["start"], e["end"], e["entity_group"]) for e in theirs]
    close(f"{name}, {len(spans)} spans", *([e["score"] for e in each] for each in (ours, theirs)))


if __name__ == "__main__":
    for benchmark in (embedders, other_modules, entities, classifiers):
        benchmark()
