"""Embeddings, classes, entities and reranking."""

import functools
import random

import pandas as pd

from benchmarks.tasks import prose
from benchmarks.tasks.case import Case, characters, largest_difference
from onnxtransform import OnnxTransformer

SST_2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NER = "dslim/bert-base-NER"
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
_BATCH_SIZES = (2, 4, 8, 16, 32)
_PEOPLE = ("Ada Lovelace", "Charles Babbage", "Marie Curie", "Alan Turing", "Emmy Noether")
_PLACES = ("London", "São Paulo", "New York City", "Zürich", "the Royal Society", "Siemens AG")


def _paragraphs(rows):
    return pd.DataFrame({"text": prose.paragraphs(rows)})


def _sentences(rows):
    return pd.DataFrame({"text": prose.sentences(rows)})


def _quotations(rows):
    choice = random.Random(0).choice
    opening = (f"{choice(_PEOPLE)} wrote to {choice(_PLACES)}: " for _ in range(rows))
    return pd.DataFrame({"text": [*map(str.__add__, opening, prose.sentences(rows))]})


def _searches(rows):
    """Each query comes with 20 passages."""
    queries = [" ".join(each.split()[:8]) for each in prose.sentences(rows)]
    own = [queries[row // 20] for row in range(rows)]
    return pd.DataFrame({"query": own, "passage": prose.paragraphs(rows)})


def _embedder(name):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    return lambda table, size: model.encode(list(table.text), batch_size=size)


def _cross_encoder():
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(MS_MARCO, device="cpu")
    return lambda table, size: model.predict(table.to_numpy().tolist(), batch_size=size)


def _pipeline(task, name, **options):
    import transformers

    pipeline = transformers.pipeline(task, name, device="cpu", **options)
    return lambda table, size: pipeline(list(table.text), batch_size=size)


def _classes_differ(ours, theirs):
    assert list(ours.label) == [each["label"] for each in theirs]
    return largest_difference(ours.iloc[:, 1:].max(axis=1), [each["score"] for each in theirs])


def _entities_differ(ours, theirs):
    spans = [[(each["start"], each["end"], each["label"]) for each in row] for row in ours.entities]
    assert spans == [[(e["start"], e["end"], e["entity_group"]) for e in row] for row in theirs]
    scores = ([each["score"] for row in rows for each in row] for rows in (ours.entities, theirs))
    return largest_difference(*scores)


def _embeddings(title, name, rows):
    return Case(
        name=f"embeddings, {title}",
        table=_paragraphs,
        rows=rows,
        ours=OnnxTransformer(f"hf://{name}"),
        source=functools.partial(_embedder, name),
        difference=largest_difference,
        lengths=characters,
        batch_sizes=_BATCH_SIZES,
    )


CASES = [
    _embeddings("mpnet", "sentence-transformers/all-mpnet-base-v2", 32),
    _embeddings("e5", "intfloat/e5-small-v2", 96),
    _embeddings(
        "multilingual MiniLM", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 96
    ),
    Case(
        name="classes, SST-2",
        table=_sentences,
        rows=128,
        ours=OnnxTransformer(f"hf://{SST_2}"),
        source=functools.partial(_pipeline, "text-classification", SST_2),
        difference=_classes_differ,
        lengths=characters,
        batch_sizes=_BATCH_SIZES,
    ),
    Case(
        name="entities, bert-base-NER",
        table=_quotations,
        rows=48,
        ours=OnnxTransformer(f"hf://{NER}"),
        source=functools.partial(
            _pipeline, "token-classification", NER, aggregation_strategy="first"
        ),
        difference=_entities_differ,
        lengths=characters,
        batch_sizes=_BATCH_SIZES,
    ),
    Case(
        name="reranking, MS MARCO",
        table=_searches,
        rows=160,
        ours=OnnxTransformer(f"hf://{MS_MARCO}", inputs=["query", "passage"]),
        source=_cross_encoder,
        difference=largest_difference,
        lengths=characters,
        batch_sizes=_BATCH_SIZES,
    ),
]
