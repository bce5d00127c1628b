"""A pair's second text may run in chunks, each of which repeats the first."""

import json

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, softmax

from onnxtransform import (
    CastError,
    Constant,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformWarning,
    Output,
    Text,
)
from tests.helpers import assert_close, model
from tests.text_models import KINDS, PLACES, TABLE, WORDS, save_encoder

IDS = [np.random.default_rng(n).integers(4, 12, n).tolist() for n in range(30)]
PAIRS = pa.table({"q": ["g h"] * 30, "d": [" ".join(WORDS[i] for i in each) for each in IDS]})


def cross_encoder(folder, width):
    """Its logits depend on each token, its text and its position, but not as a sum does."""
    body = """(int64[N,T] input_ids, int64[N,T] token_type_ids, int64[N,T] position_ids) => (logits) {
        a = Gather(t, input_ids) b = Gather(k, token_type_ids) c = Gather(p, position_ids)
        ab = Add(a, b) abc = Mul(ab, c) logits = ReduceSum<keepdims=0>(abc, axes) }"""
    tables = {"t": TABLE[:, :width], "k": KINDS[:, :width], "p": PLACES[:, :width]}
    save_encoder(folder, model(body, **tables, axes=[1]), model_max_length=13)
    config = {"architectures": ["TinyForSequenceClassification"], "num_labels": width}
    (folder / "config.json").write_text(json.dumps({**config, "model_type": "bert"}))
    return folder


def logits_of_chunks(ids):
    """Beside the first text there is room for 8 tokens, so chunks start at every sixth."""
    runs = [ids[start : start + 8] for start in range(0, max(len(ids) - 2, 1), 6)]
    chunks = [([2, 10, 11, 3, *run, 3], [0] * 4 + [1] * (len(run) + 1)) for run in runs]
    return np.array([((TABLE[i] + KINDS[k]) * PLACES[: len(i)]).sum(0) for i, k in chunks])


@pytest.mark.parametrize("first", ["q", Constant("g h")])
def test_a_single_score_is_that_of_the_best_chunk(tmp_path, first):
    step = OnnxTransformer(cross_encoder(tmp_path, 1), inputs=Text([first, "d"], overflow="chunk"))
    expected = [expit(logits_of_chunks(ids)[:, 0].max()) for ids in IDS]
    assert_close(step.fit_transform(PAIRS)["score"].to_numpy(), expected, 1e-5)


def test_the_logits_of_several_classes_are_averaged_by_the_tokens_that_count(tmp_path):
    step = OnnxClassifier(cross_encoder(tmp_path, 3), inputs=Text(["q", "d"], overflow="chunk"))
    expected = []
    for ids in IDS:
        logits = logits_of_chunks(ids)[:, :3]
        bounds = [0, *(4 + 6 * chunk + 1 for chunk in range(1, len(logits))), len(ids) + 5]
        expected.append(softmax(np.average(logits, 0, np.diff(bounds))))
    assert_close(step.fit(PAIRS).predict_proba(PAIRS), expected, 1e-5)


def test_a_mean_takes_in_the_prompt_and_each_token_of_both_texts_once(tmp_path):
    body = "(int64[N,T] input_ids) => (y) { y = Gather(t, input_ids) }"
    path = save_encoder(tmp_path, model(body, t=TABLE[:, :1]))
    source = Text(["q", "d"], max_length=13, prompt="a ", overflow="chunk")
    step = OnnxTransformer(path, inputs=source, outputs=Output("y", pool="mean"))
    expected = [TABLE[[2, 4, 10, 11, 3, *ids, 3], 0].mean() for ids in IDS]
    assert_close(step.fit_transform(PAIRS)["y"].to_numpy(), expected, 1e-5)


def test_by_default_a_pair_is_truncated_with_a_constant_as_with_a_column(tmp_path):
    expected = [expit(logits_of_chunks(ids)[0, 0]) for ids in IDS]
    for first in ("q", Constant("g h")):
        step = OnnxTransformer(cross_encoder(tmp_path, 1), inputs=[first, "d"])
        with pytest.warns(OnnxTransformWarning, match=r"(?s)21 texts .* overflow='chunk'"):
            assert_close(step.fit_transform(PAIRS)["score"].to_numpy(), expected, 1e-5)


def test_a_first_text_that_leaves_no_room_is_refused_with_its_row(tmp_path):
    step = OnnxTransformer(cross_encoder(tmp_path, 1), inputs=Text(["d", "q"], overflow="chunk"))
    with pytest.raises(CastError, match="has to be the second") as caught:
        step.fit_transform(PAIRS)
    assert (caught.value.row, caught.value.column) == (9, "d")
