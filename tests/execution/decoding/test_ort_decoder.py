"""Generating through a graph's own inputs for keys and values."""

import numpy as np
import pytest

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from onnxtransform._execution.decoding.ort_decoder import OrtDecoder
from tests.helpers import assert_close, rows_of
from tests.language_models import FORMS, LanguageModel, decoder_in

TOKENS = np.random.default_rng(0).integers(3, 260, (4, 12)).tolist()
PROMPTS = [5, 1, 8, 3]


def source_of(model, row):
    if model.source == "audio":
        return {"input_features": rows_of(model.bins, model.frames, seed=row)}
    return {"input_ids": np.array(TOKENS[row][: 2 + 2 * row])} if model.source else None


def logits_of(decoder, model, rows):
    """Each row gets its prompt, a step of one token, and a step of three with two logits."""
    length = model.frames if model.source == "audio" else 12 * bool(model.source)
    demand, found = Demand(len(rows), 12, source_length=length, logits=2), {r: [] for r in rows}
    live = decoder.plan(demand, Reserve()).live_rows
    with decoder.session(demand, Reserve()) as session:
        for at in range(0, len(rows), live):
            own = {r: session.open(12, source=source_of(model, r)) for r in rows[at : at + live]}
            for start, stop, count in [(None, 0, 1), (0, 1, 1), (1, 4, 2)]:
                spans = {
                    r: slice(start is not None and PROMPTS[r] + start, PROMPTS[r] + stop)
                    for r in own
                }
                chunks = [Chunk(own[r], TOKENS[r][spans[r]], count) for r in own]
                for row, logits in zip(own, session.step(chunks), strict=True):
                    found[row] += logits.tolist()
            for sequence in own.values():
                session.close(sequence)
    return found


def expected(model, row):
    source = source_of(model, row)
    logits = model.logits(TOKENS[row], *(source or {}).values())
    return logits[PROMPTS[row] + np.array([-1, 0, 2, 3])]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("source", "backend"), [(None, "auto"), ("text", "ort"), ("audio", "auto")]
)
def test_each_exporters_form_gives_the_models_logits(tmp_path, source, form, backend):
    model = LanguageModel(source, layers=1, declined=True)
    decoder = decoder_in(model.save(tmp_path, form), backend=backend)
    assert isinstance(decoder, OrtDecoder)
    for row, logits in logits_of(decoder, model, [0, 1, 2]).items():
        assert_close(logits, expected(model, row), 1e-5)
