"""Zero-shot classes, against transformers' two pipelines and sentence-transformers."""

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

from conformance.tiny_checkpoints import checkpoint
from conformance.tiny_text import PLAIN_TEXTS, TEXTS, edit
from conformance.tiny_towers import two_towers
from onnxtransform import OnnxClassifier, OnnxTransformer, Text
from onnxtransform._converter.converting import convert_folder
from onnxtransform._tasks.candidates.similarity import FUNCTIONS
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*truncated")
NAMES = sorted(["cat", "New York", "a {red} fox {}", "dog </s> 1"])
ROWS = [*TEXTS, "</s>", "a </s> b </s> c", "the {0} cat {", " "]
NLI = ["contradiction", "Entailment", "neutral"]


def converted(folder):
    convert_folder(folder, destination := folder.with_name("converted"))
    return destination


def by_name(answer, names):
    return [answer["scores"][answer["labels"].index(name)] for name in names]


@pytest.mark.parametrize("architecture", ["Bart", "Bert"])
def test_entailment(tmp_path, architecture):
    labels = {"id2label": dict(enumerate(NLI)), "label2id": {n: i for i, n in enumerate(NLI)}}
    checkpoint(source := tmp_path / "source", f"{architecture}ForSequenceClassification", **labels)
    edit(source, "tokenizer_config", model_max_length=40)
    folder, table = converted(source), pd.DataFrame({"text": ROWS})
    for side in ("right", "left"):
        for each in (source, folder):
            edit(each, "tokenizer_config", truncation_side=side)
        pipeline = transformers.pipeline("zero-shot-classification", str(source), device="cpu")
        expected = [by_name(each, NAMES) for each in pipeline(ROWS, NAMES)]
        assert np.ptp(expected, axis=0).min() > 0.01
        for backend in ("auto", "ort", "stream"):
            step = OnnxClassifier(folder, candidates=NAMES, backend=backend)
            assert_close(step.predict_proba(table), expected)
    step = OnnxClassifier(folder, candidates=dict(enumerate(NAMES)))
    answers = pipeline(ROWS, NAMES, hypothesis_template="{}")
    assert_close(step.predict_proba(table), [by_name(each, NAMES) for each in answers])


def test_similarity(tmp_path):
    checkpoint(tmp_path / "bert", "BertModel")
    modules = [Transformer(str(tmp_path / "bert")), Pooling(16)]
    prompts = {"query": "query: ", "document": "passage: "}
    source = SentenceTransformer(modules=modules, prompts=prompts, device="cpu")
    source.save(str(tmp_path / "source"), create_model_card=False)
    folder, table = converted(tmp_path / "source"), pd.DataFrame({"text": ROWS})
    assert set(source.SUPPORTED_SIMILARITY_FN_NAMES) == set(FUNCTIONS)
    for name in FUNCTIONS:
        source.similarity_fn_name = name
        edit(folder, "config_sentence_transformers", similarity_fn_name=name)
        expected = source.similarity(source.encode_query(ROWS), source.encode_document(NAMES))
        assert_close(OnnxClassifier(folder, candidates=NAMES).decision_function(table), expected)
    source.default_prompt_name = "document"
    edit(folder, "config_sentence_transformers", default_prompt_name="document")
    expected = source.similarity(source.encode(ROWS), source.encode(NAMES))
    assert_close(OnnxClassifier(folder, candidates=NAMES).decision_function(table), expected)


class Whole(torch.nn.Module):
    """Both towers in one graph, as optimum exports them."""

    OUTPUTS = ("logits_per_image", "logits_per_text", "text_embeds", "image_embeds")

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, pixel_values):
        results = self.model(input_ids=input_ids, pixel_values=pixel_values)
        return tuple(results[name] for name in self.OUTPUTS)

    def export(self, path):
        torch.onnx.export(
            self.eval(),
            (torch.arange(21).reshape(3, 7), torch.zeros(2, 3, 16, 16)),
            path,
            input_names=["input_ids", "pixel_values"],
            output_names=list(self.OUTPUTS),
            dynamic_shapes=({0: "texts", 1: "tokens"}, {0: "images"}),
        )


@pytest.mark.parametrize("architecture", ["CLIPModel", "SiglipModel"])
def test_two_towers(tmp_path, architecture):
    model = two_towers(source := tmp_path / "source", architecture)
    random = np.random.default_rng(0)
    sizes = [(16, 16), (40, 23), (19, 64)]
    images = [PIL.Image.fromarray(random.integers(0, 256, (*s, 3), np.uint8)) for s in sizes]
    pillow = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    pipeline = transformers.pipeline(
        "zero-shot-image-classification", str(source), image_processor=pillow, device="cpu"
    )
    answers = pipeline(images, candidate_labels=NAMES[:3])
    expected = [[e["score"] for e in sorted(row, key=lambda e: e["label"])] for row in answers]
    assert np.ptp(expected, axis=1).max() > 0.01

    folder, photos = converted(source), pd.DataFrame({"photo": images})
    assert_close(OnnxClassifier(folder, candidates=NAMES[:3]).predict_proba(photos), expected)
    padding = "max_length" if architecture == "SiglipModel" else True
    tokens = pipeline.tokenizer(PLAIN_TEXTS, padding=padding, truncation=True, return_tensors="pt")
    pixels = pipeline.image_processor(images, return_tensors="pt")
    texts = OnnxTransformer(folder, inputs=Text(0)).transform(PLAIN_TEXTS)
    assert_close(texts, model.get_text_features(**tokens).pooler_output)
    embedded = OnnxTransformer(folder).transform(photos)
    assert_close(embedded, model.get_image_features(**pixels).pooler_output)

    Whole(model).export(folder / "model.onnx")
    (folder / "logit_scale.json").unlink()
    assert_close(OnnxClassifier(folder, candidates=NAMES[:3]).predict_proba(photos), expected)
