"""Zero-shot classes, with five candidates."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image

from benchmarks.tasks import prose
from benchmarks.tasks.case import Case, characters, largest_difference
from onnxtransform import OnnxClassifier

BART = "facebook/bart-large-mnli"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CLIP = Path(tempfile.gettempdir()) / "onnxtransform-benchmarks" / "random-clip"
_CLIP_SIZES = {
    "hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 4, "intermediate_size": 1536
}  # fmt: skip
CANDIDATES = sorted(["software", "law", "mathematics", "customer service", "the weather"])


def _sentences(rows):
    return pd.DataFrame({"text": prose.sentences(rows)})


def _photos(rows):
    """This also makes the model, which is a small CLIP with random weights."""
    from conformance.tiny_towers import two_towers

    if not (CLIP / "preprocessor_config.json").exists():  # which is written last
        two_towers(CLIP, "CLIPModel", pixels=224, patch=32, **_CLIP_SIZES)
    random, files = np.random.default_rng(0), [io.BytesIO() for _ in range(rows)]
    for file in files:
        coarse = PIL.Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
        # At the model's own size, since the source's fastest resizing gives other pixels.
        coarse.resize((224, 224)).save(file, "JPEG")
    return pd.DataFrame({"photo": [file.getvalue() for file in files]})


def _entailment():
    import transformers

    pipeline = transformers.pipeline("zero-shot-classification", BART, device="cpu")

    def run(table, size):
        answers = pipeline(list(table.text), CANDIDATES, batch_size=size)
        return [[s for _, s in sorted(zip(a["labels"], a["scores"], strict=True))] for a in answers]

    return run


def _similarity():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, device="cpu")
    candidates = model.encode(CANDIDATES)

    def run(table, size):
        return model.similarity(model.encode(list(table.text), batch_size=size), candidates).numpy()

    return run


def _captions():
    import transformers

    pipeline = transformers.pipeline("zero-shot-image-classification", str(CLIP), device="cpu")

    def run(table, size):
        images = [PIL.Image.open(io.BytesIO(each)) for each in table.photo]
        answers = pipeline(images, candidate_labels=CANDIDATES, batch_size=size)
        return [[e["score"] for e in sorted(row, key=lambda e: e["label"])] for row in answers]

    return run


CASES = [
    Case(
        name="zero-shot by entailment, BART",
        table=_sentences,
        rows=8,
        quick_rows=2,
        ours=OnnxClassifier(f"hf://{BART}", candidates=CANDIDATES),
        method="predict_proba",
        source=_entailment,
        difference=largest_difference,
        batch_sizes=(5, 10, 20),  # it counts pairs
        lengths=characters,
        target=2,
    ),
    Case(
        name="zero-shot by similarity, MiniLM",
        table=_sentences,
        rows=1000,
        ours=OnnxClassifier(f"hf://{MINILM}", candidates=CANDIDATES),
        method="decision_function",
        source=_similarity,
        difference=largest_difference,
        batch_sizes=(16, 32, 64, 128),
    ),
    Case(
        name="zero-shot by similarity, a random CLIP",
        table=_photos,
        rows=128,
        ours=OnnxClassifier(CLIP, candidates=CANDIDATES),
        method="predict_proba",
        source=_captions,
        difference=largest_difference,
    ),
]
