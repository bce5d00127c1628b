"""Converted decoders and encoder-decoders, beside transformers' own scores and greedy tokens."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers

from conformance.tiny_generators import CONFIGS, saved
from conformance.tiny_text import PLAIN_TEXTS
from onnxtransform import (
    Generate,
    ModelError,
    OnnxClassifier,
    OnnxTransformer,
    Output,
    Prompt,
    Text,
    compress,
)
from onnxtransform._converter import caches
from onnxtransform._converter.converting import convert_folder
from tests.helpers import assert_close

TEXTS = [PLAIN_TEXTS[0], PLAIN_TEXTS[2], "the quick brown fox"]
NEW_TOKENS = 6


class Graph:
    """Plain ONNX Runtime, with the cache passed on by its tensors' names."""

    def __init__(self, path, rows):
        self.session = onnxruntime.InferenceSession(path)
        self.inputs = {each.name: each.shape for each in self.session.get_inputs()}
        own = {n: s for n, s in self.inputs.items() if "past" in n and ".encoder." not in n}
        self.past = {n: np.zeros((rows, s[1], 0, s[3]), np.float32) for n, s in own.items()}

    def __call__(self, **feeds):
        names = [each.name for each in self.session.get_outputs()]
        results = dict(zip(names, self.session.run(None, self.past | feeds), strict=True))
        present = {n: value for n, value in results.items() if n.startswith("present.")}
        self.past |= {n.replace("present", "past_key_values"): v for n, v in present.items()}
        return results


def greedy(model, **inputs):
    """Whisper's own method would add its language and task."""
    config = transformers.GenerationConfig(
        max_new_tokens=NEW_TOKENS,
        pad_token_id=0,
        decoder_start_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )
    model.generation_config = config
    result = transformers.GenerationMixin.generate(model, **inputs, generation_config=config)
    return [each.numpy() for each in result.logits]


DECODERS = ["GPT2LMHeadModel", "MistralForCausalLM"]


@pytest.mark.parametrize("architecture", DECODERS)
def test_a_decoders_steps_are_those_of_generate(generator, architecture):
    model, tokenizer, folder = generator(architecture)
    batch = tokenizer(TEXTS, padding=True, padding_side="left", return_tensors="pt")
    ids, mask = batch.input_ids.numpy(), batch.attention_mask.numpy()
    graph = Graph(folder / "model.onnx", len(TEXTS))
    for expected in greedy(model, **batch):
        positions = (mask.cumsum(1) - 1).clip(0)[:, -ids.shape[1] :]
        logits = graph(input_ids=ids, attention_mask=mask, position_ids=positions)["logits"][:, -1]
        assert_close(logits, expected)
        ids, mask = logits.argmax(1)[:, None], np.pad(mask, [(0, 0), (0, 1)], constant_values=1)


@pytest.mark.parametrize("architecture", DECODERS)
@pytest.mark.parametrize("backend", ["stream", "ort"])
def test_a_decoder_scores_by_name(generator, architecture, backend):
    model, tokenizer, folder = generator(architecture)
    outputs = {pool: Output("logits", pool=pool) for pool in ("last", "log_likelihood")}
    step = OnnxTransformer(folder, outputs=outputs, layout="nested", backend=backend)
    result = step.fit_transform(pd.DataFrame({"text": TEXTS}))
    assert bool(step.plan_.in_ort) == (backend == "ort"), step.plan_.not_native
    for row, text in enumerate(TEXTS):
        ids = tokenizer(text, return_tensors="pt").input_ids
        expected = model(ids, labels=ids)
        assert_close(result["last"][row], expected.logits[0, -1])
        assert_close(result.log_likelihood[row], -expected.loss)


@pytest.mark.parametrize("architecture", DECODERS)
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_smaller_weights_stay_native(generator, architecture, weights, tmp_path):
    folder = shutil.copytree(generator(architecture).folder, tmp_path / "model")
    path = compress(folder, folder / f"model_{weights}.onnx", weights=weights)
    options = {"variant": weights, "outputs": Output("logits", pool="last")}

    def compare(*tolerance):
        ours, theirs = (OnnxTransformer(folder, backend=b, **options) for b in ("stream", "ort"))
        assert_close(ours.fit_transform(TEXTS), theirs.fit_transform(TEXTS), *tolerance)
        assert not ours.plan_.in_ort, ours.plan_.not_native

    compare(0.03)  # an activation on the edge of a step of int8 may be rounded either way
    model = onnx.load(path, load_external_data=False)
    levels = [a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"]
    assert levels
    for level in levels:
        level.i = 1  # so the same weights multiply in float32
    onnx.save(model, path)
    compare()


def test_convert_checks_the_smaller_weights_on_plain_ort(tmp_path):
    source = saved(tmp_path / "source", "LlamaForCausalLM")
    differences = convert_folder(source, tmp_path / "converted", "int8")
    # Its large random weights amplify any rounding, so this is far above a trained model's.
    assert 1e-3 < differences["model.onnx"] < 0.3
    step = OnnxTransformer(
        tmp_path / "converted", inputs=Prompt("{0}"), outputs=Generate(max_tokens=4)
    )
    assert not step.fit(TEXTS).plan_.not_native


def test_a_decoders_embedding_is_its_last_state(generator):
    model, tokenizer, folder = generator("MistralForCausalLM")
    batches = (tokenizer(text, return_tensors="pt") for text in TEXTS)
    expected = [model.base_model(**each).last_hidden_state[0, -1] for each in batches]
    assert_close(OnnxTransformer(folder).fit_transform(TEXTS), expected)


@pytest.mark.parametrize("architecture", [name for name in CONFIGS if "Conditional" in name])
def test_an_encoder_decoders_steps_are_those_of_generate(generator, architecture):
    model, tokenizer, folder = generator(architecture)
    if architecture.startswith("Whisper"):
        batch, feeds = {"input_features": torch.randn(len(TEXTS), 8, 20)}, {}
    else:
        batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
        feeds = {"encoder_attention_mask": batch.attention_mask.numpy()}
    encoder = Graph(folder / "encoder_model.onnx", len(TEXTS))
    decoder = Graph(path := folder / "decoder_with_past_model.onnx", len(TEXTS))
    encoder(**{name: each.numpy() for name, each in batch.items()})
    ids = np.zeros((len(TEXTS), 1), np.int64)
    for expected in greedy(model, **batch):
        logits = decoder(input_ids=ids, **feeds, **encoder.past)["logits"][:, -1]
        assert_close(logits, expected)
        ids = logits.argmax(1)[:, None]
    # Two products in attention, four for its own tokens, two around cross-attention's two,
    # two in the feed-forward layer, and the projection. None makes cross-attention's keys.
    nodes = onnx.load(path, load_external_data=False).graph.node
    assert sum(node.op_type in ("MatMul", "Gemm") for node in nodes) == 13


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize("architecture", [*DECODERS, "T5ForConditionalGeneration"])
def test_a_candidates_score_is_the_loss_of_its_tokens(generator, architecture, backend):
    model, tokenizer, folder = generator(architecture)
    names = ["fox", "foul", "the rest of a longer answer"]
    step = OnnxClassifier(folder, inputs=Prompt("Of {0}:"), candidates=names, backend=backend)
    found = step.fit(TEXTS).decision_function(TEXTS)
    for row, column in np.ndindex(found.shape):
        prompt, name = f"Of {TEXTS[row]}:", step.classes_[column]
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        if model.config.is_encoder_decoder:
            labels = tokenizer(name, return_tensors="pt").input_ids
        else:
            length, ids = ids.shape[1], tokenizer(f"{prompt} {name}", return_tensors="pt").input_ids
            labels = torch.where(torch.arange(ids.shape[1]) < length, -100, ids)
        expected = -model(ids, labels=labels).loss * (labels >= 0).sum()
        assert_close(found[row, column], expected)


def test_an_encoder_decoder_offers_its_encoder(generator):
    model, tokenizer, folder = generator("T5ForConditionalGeneration")
    output = Output("last_hidden_state", pool="mean")
    step = OnnxTransformer(folder / "encoder_model.onnx", inputs=Text(0), outputs=output)
    batches = (tokenizer(text, return_tensors="pt") for text in TEXTS)
    expected = [model.encoder(**each).last_hidden_state[0].mean(0) for each in batches]
    assert_close(step.fit_transform(TEXTS), expected)


def test_a_state_that_is_no_cache_is_refused(generator):
    with pytest.raises(ModelError, match="keeps a state other than the keys and values"):
        generator("MambaForCausalLM")


def test_the_check_sees_a_cache_that_is_read_wrongly(tmp_path, monkeypatch):
    """A prompt alone, or the traced function as the judge, would not show this."""
    right = caches.cache_of

    def forgetful(feeds, part=""):
        return right({name: each * 0 for name, each in feeds.items()}, part)

    monkeypatch.setattr(caches, "cache_of", forgetful)
    saved(tmp_path / "source", "GPT2LMHeadModel")
    with pytest.raises(ModelError, match="on a cached step after one short row: 'logits' is off"):
        convert_folder(tmp_path / "source", tmp_path / "converted")
