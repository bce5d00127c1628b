"""From strings to MiniLM embeddings, against hand-written glue and two embedding libraries.

Also checks a cross-encoder against sentence-transformers.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.base import clone
from tokenizers import Tokenizer

from benchmarks.harness import THREADS, alternate, report, session
from benchmarks.models import downloaded, minilm_int8
from onnxtransform import OnnxTransformer, OnnxTransformWarning, Output, Text

REPOSITORY, RERANKER = "Xenova/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS, MEDIAN_TOKENS, SIGMA, MOST_TOKENS = 2000, 30, 0.8, 256
BATCH = 32


def make_texts(tokenizer: Tokenizer) -> list[str]:
    """Random words of one token each, so that the lengths are as drawn."""
    words = sorted(word for word in tokenizer.get_vocab() if word.isascii() and word.isalpha())
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(MEDIAN_TOKENS), SIGMA, TEXTS).round(), 4, MOST_TOKENS)
    texts = [
        " ".join(words[i] for i in random.integers(len(words), size=int(n) - 2)) for n in lengths
    ]
    assert len(set(texts)) == TEXTS
    return texts


def glue(path: Path, tokenizer: Tokenizer, sort: bool):
    resident = session(path)

    def embed(texts: list[str]) -> np.ndarray:
        tokens = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([*map(len, tokens)]) if sort else np.arange(len(texts))
        result = np.empty((len(texts), 384), np.float32)
        for start in range(0, len(texts), BATCH):
            rows = order[start : start + BATCH]
            lengths = np.array([len(tokens[row]) for row in rows])
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([tokens[row] for row in rows])
            feeds = {
                "input_ids": ids,
                "attention_mask": mask.astype(np.int64),
                "token_type_ids": ids * 0,
            }
            sums = (mask[:, None].astype(np.float32) @ resident.run(None, feeds)[0])[:, 0]
            result[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return result

    return embed


def fastembed_on_the_same_files(folder: Path) -> TextEmbedding:
    (folder / "onnx").mkdir()
    for name in ("onnx/model.onnx", "tokenizer.json", "config.json", "special_tokens_map.json"):
        shutil.copy(downloaded(REPOSITORY, name), folder / name)
    config = json.loads(downloaded(REPOSITORY, "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(
        json.dumps({**config, "model_max_length": MOST_TOKENS})
    )
    TextEmbedding.add_custom_model(
        REPOSITORY, PoolingType.MEAN, True, ModelSource(hf=REPOSITORY), 384
    )
    return TextEmbedding(REPOSITORY, threads=THREADS, specific_model_path=str(folder))


def embeddings() -> None:
    path = downloaded(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(str(downloaded(REPOSITORY, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    texts = make_texts(tokenizer)
    ours = OnnxTransformer(
        f"hf://{REPOSITORY}/onnx/model.onnx",
        inputs=Text(0, max_length=MOST_TOKENS),
        outputs=Output("last_hidden_state", pool="mean", apply="normalize"),
    ).fit(texts)
    reference = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    reference.max_seq_length = MOST_TOKENS
    with tempfile.TemporaryDirectory() as folder:
        fast = fastembed_on_the_same_files(Path(folder))
    embedders = {
        "ours": ours.transform,
        "glue, in order": glue(path, tokenizer, sort=False),
        "glue, sorted": glue(path, tokenizer, sort=True),
        "sentence-transformers": reference.encode,
        # Its default of 256 rows a batch is slower still.
        "fastembed": lambda texts: np.stack(list(fast.embed(texts, batch_size=BATCH))),
    }
    checked = [*texts[:60], "", "Ünïcödé, 字 and CAPITALS!", "far too long " * 200]
    expected = reference.encode(checked)
    for name, embed in embedders.items():
        with warnings.catch_warnings(action="ignore", category=OnnxTransformWarning):
            error = np.abs(embed(checked) - expected).max()
        report(
            f"{name}: difference from sentence-transformers, in 1e-6", error * 1e6, 100, "", True
        )
    seconds = alternate({name: lambda e=embed: e(texts) for name, embed in embedders.items()}, 3)
    print(f"{TEXTS} texts: " + ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items()))
    for name, target in zip(list(seconds)[1:], (3, 1.4, 1, 1), strict=True):
        report(f"against {name}", seconds[name] / seconds["ours"], target)

    quantized = clone(ours).set_params(model=f"hf://{REPOSITORY}/onnx/model_quantized.onnx")
    embedders = {
        "ours": quantized.fit(texts).transform,
        "glue": glue(minilm_int8(), tokenizer, True),
    }
    expected = reference.encode(texts[:200])
    for name, embed in embedders.items():
        similarity = (embed(texts[:200]) * expected).sum(1).mean()
        print(f"int8, {name}: mean cosine similarity to float32 {similarity:.4f}")
    seconds = alternate({name: lambda e=embed: e(texts) for name, embed in embedders.items()}, 5)
    print("int8: " + ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items()))
    report("int8 against glue, sorted", seconds["glue"] / seconds["ours"], 1.4)


def reranking() -> None:
    pairs = [
        ("How many people live in Berlin?", "Berlin has about 3.7 million inhabitants."),
        ("How many people live in Berlin?", "Berlin is well known for its museums."),
        ("what is " * 200, "a very long passage " * 200),
    ]
    ours = OnnxTransformer(f"hf://{RERANKER}", inputs=[0, 1])
    with warnings.catch_warnings(action="ignore", category=OnnxTransformWarning):
        scores = ours.fit_transform(pairs)[:, 0]
    error = np.abs(scores - CrossEncoder(RERANKER, device="cpu").predict(pairs)).max()
    report(
        "cross-encoder: difference from sentence-transformers, in 1e-6", error * 1e6, 100, "", True
    )


if __name__ == "__main__":
    reranking()
    embeddings()
