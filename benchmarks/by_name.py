"""Public models by name, against sentence-transformers and transformers' pipelines."""

import tempfile
import warnings

import numpy as np
import pandas as pd
import PIL.Image
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.datasets import load_sample_images

from benchmarks.harness import report
from benchmarks.lossy import sentences
from onnxtransform import OnnxClassifier, OnnxTransformer, convert

EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
TEXTS = [
    *sentences()[:8],
    "Ada Lovelace met Charles Babbage in London, and wrote to Michael Faraday's Royal Institution.",
    "  Zoë Müller-Lüdenscheidt (Siemens AG) flew from São Paulo to 東京 🙂 on 3 May.",
    "The U.S.-based Johnson & Johnson hired O'Brien in New York City.",
]


def close(title, result, expected):
    error = np.abs(np.asarray(result, float) - np.asarray(expected)).max()
    report(f"{title}: difference in 1e-6", error * 1e6, 100, "", at_most=True)


def embedders():
    texts = [*TEXTS, " ".join(TEXTS) * 5]  # the last is cut, at each model's own length
    for name in EMBEDDERS:
        with warnings.catch_warnings(action="ignore"):
            ours = OnnxTransformer(f"hf://{name}").transform(texts)
        close(name, ours, SentenceTransformer(name).encode(texts))
    name, pairs = "cross-encoder/ms-marco-MiniLM-L6-v2", list(zip(TEXTS, TEXTS[::-1], strict=True))
    ours = OnnxTransformer(f"hf://{name}", inputs=[0, 1]).transform(pairs)
    close(name, ours[:, 0], CrossEncoder(name).predict(pairs))


def other_modules():
    """MiniLM's network, as sentence-transformers saves it with other modules and a prompt."""
    name, prompts = "sentence-transformers/all-MiniLM-L6-v2", {"query": "query: "}
    for mode in ("cls", "lasttoken"):
        parts = [modules.Transformer(name), modules.Pooling(384, mode), modules.Dense(384, 50)]
        source = SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name="query")
        with tempfile.TemporaryDirectory() as folder:
            source.save(folder, create_model_card=False)
            ours = OnnxTransformer(convert(folder, f"{folder}/converted")).transform(TEXTS)
        close(f"{mode}, a dense module and a prompt", ours, source.encode(TEXTS))


def classifiers():
    photos = [PIL.Image.fromarray(each) for each in load_sample_images().images]
    text, image = (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "microsoft/resnet-50",
    )
    for name, cells in ((text, TEXTS), (image, photos), ("google/vit-base-patch16-224", photos)):
        task = "text-classification" if name == text else "image-classification"
        best = [each[0] for each in transformers.pipeline(task, name)(cells, top_k=2)]
        table = pd.DataFrame({"cell": np.fromiter(cells, object)})
        ours = OnnxTransformer(f"hf://{name}").transform(table)
        labels = [each["label"] for each in best]
        assert list(ours.label) == list(OnnxClassifier(f"hf://{name}").predict(table)) == labels
        close(name, ours.iloc[:, 1:].max(axis=1), [each["score"] for each in best])


def entities():
    name = "dslim/bert-base-NER"
    found = OnnxTransformer(f"hf://{name}").transform(pd.DataFrame({"text": TEXTS})).entities
    source = transformers.pipeline("token-classification", name, aggregation_strategy="first")
    ours, theirs = ([e for row in rows for e in row] for rows in (found, source(TEXTS)))
    spans = [(e["start"], e["end"], e["label"]) for e in ours]
    assert spans == [(e["start"], e["end"], e["entity_group"]) for e in theirs]
    close(f"{name}, {len(spans)} spans", *([e["score"] for e in each] for each in (ours, theirs)))


if __name__ == "__main__":
    for benchmark in (embedders, other_modules, entities, classifiers):
        benchmark()
