"""``variant`` chooses among a folder's files, and never settles for another."""

import json
import pickle

import pandas as pd
import pytest
from scipy.special import log_softmax
from sklearn import clone

from onnxtransform import (
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    Prompt,
    describe,
)
from onnxtransform._cli.main import main
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._source.locating import model_file
from tests.helpers import model, save
from tests.language_models import END, START, LanguageModel, encode

X = pd.DataFrame({"x": [1.0, 2.0]})
XENOVA = "onnx/model.onnx onnx/model_q4.onnx onnx/model_q4f16.onnx onnx/model_quantized.onnx"
TOWERS = "text_model.onnx vision_model.onnx text_model_q4.onnx vision_model_q4.onnx"
DECODERS = " ".join(
    f"onnx/decoder_{name}.onnx"
    for name in ("model", "model_merged", "with_past_model", "model_q4", "with_past_model_q4")
)
SPEECH = f"{DECODERS} onnx/encoder_model.onnx onnx/encoder_model_q4.onnx"


def with_files(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("names", "variant", "expected"),
    [
        (XENOVA, None, "onnx/model.onnx"),
        (XENOVA, "q4", "onnx/model_q4.onnx"),
        ("model.onnx onnx/model_qint8_arm64.onnx", "qint8_arm64", "onnx/model_qint8_arm64.onnx"),
        ("model.onnx model.int8.onnx", "int8", "model.int8.onnx"),
        ("net.onnx net-int8.onnx net_q4.onnx", "int8", "net-int8.onnx"),
        ("net_fp16.onnx net_fp32.onnx", "fp32", "net_fp32.onnx"),
        ("net_q4.onnx ._net_q4.onnx", "q4", "net_q4.onnx"),
        (DECODERS, None, "onnx/decoder_model_merged.onnx"),
        (DECODERS, "q4", "onnx/decoder_model_q4.onnx"),
        ("decoder_model.onnx decoder_model_merged.onnx", "merged", "decoder_model_merged.onnx"),
        (SPEECH, None, "onnx/encoder_model.onnx"),
        (SPEECH, "q4", "onnx/encoder_model_q4.onnx"),
        (TOWERS, None, "vision_model.onnx"),
        (TOWERS, "q4", "vision_model_q4.onnx"),
        (f"{TOWERS} model.onnx", None, "model.onnx"),
        (f"{TOWERS} model.onnx", "q4", "vision_model_q4.onnx"),
    ],
)
def test_the_file_of_a_variant(tmp_path, names, variant, expected):
    assert model_file(with_files(tmp_path, names), variant) == str(tmp_path / expected)


@pytest.mark.parametrize(
    ("names", "variant", "message"),
    [
        (XENOVA, "int8", "no variant 'int8'. Its variants are 'q4', 'q4f16', 'quantized'"),
        (XENOVA, "f16", "no variant 'f16'"),
        ("model.onnx model_qint8_arm64.onnx", "arm64", "Its variants are 'qint8_arm64'"),
        ("model.onnx", "q4", "It has only 'model.onnx'.\nHint: leave out variant"),
        ("model.onnx text_model_q4.onnx", "q4", "no variant 'q4'"),
        (f"{TOWERS} vision_model_int8.onnx", "int8", "Its variants are 'q4'"),
        (f"{SPEECH} onnx/encoder_model_int8.onnx", "int8", "Its variants are 'q4'"),
        ("model_q4.onnx model_int8.onnx", None, "pass variant as one of 'int8', 'q4'"),
        ("net.onnx net_head.onnx", None, "several ONNX files"),
        ("cpu/model_q4.onnx gpu/model_q4.onnx", "q4", "several ONNX files: 'cpu/model_q4.onnx'"),
        ("config.json model.safetensors", "q4", "no ONNX file, and so no variant 'q4'"),
        *((XENOVA, each, "is not valid") for each in ("", "*", "../q4", 4, ["q4"])),
    ],
)
def test_no_other_file_stands_in(tmp_path, names, variant, message):
    with pytest.raises(ModelError, match=message):
        describe(with_files(tmp_path, names), variant=variant)


@pytest.fixture
def folder(tmp_path):
    """Its variant multiplies by 4."""
    for name, factor in (("model", 1.0), ("model_q4", 4.0)):
        text = f"(double[N] x) => (double[N] y{factor:.0f}) {{ y{factor:.0f} = Mul(x, f) }}"
        save(model(text, f=factor), tmp_path / "model" / "onnx" / f"{name}.onnx")
    return tmp_path / "model"


@pytest.mark.parametrize("kind", [OnnxTransformer, OnnxClassifier, OnnxRegressor])
def test_one_file_has_no_variants(folder, kind):
    with pytest.raises(ModelError, match=r"model\.onnx' is neither"):
        kind(folder / "onnx" / "model.onnx", variant="q4").fit(X)


@pytest.mark.parametrize("embed", [True, False])
def test_clones_and_pickles_keep_the_variant(folder, embed):
    step = OnnxRegressor(folder, variant="q4", embed_model=embed)
    unfitted, fitted = (pickle.loads(pickle.dumps(each)) for each in (step, clone(step).fit(X)))
    for each in (unfitted.fit(X), fitted, clone(fitted).fit(X)):
        assert each.predict(X).tolist() == [4, 8]
    assert clone(fitted).set_params(variant=None).fit(X).predict(X).tolist() == [1, 2]


def test_another_variant_needs_another_fit_and_has_its_own_cached_rows(folder, tmp_path):
    step = OnnxRegressor(folder, cache=tmp_path / "cache").fit(X)
    assert step.predict(X).tolist() == [1, 2]
    with pytest.raises(ModelError, match="not the one that this estimator was fitted with"):
        step.set_params(variant="q4").predict(X)
    assert step.fit(X).predict(X).tolist() == [4, 8]


def test_in_the_shell(folder, tmp_path, capsys):
    X.to_csv(source := tmp_path / "in.csv", index=False)
    arguments = ["run", str(folder), str(source), str(tmp_path / "out.csv"), "--variant"]
    assert main([*arguments, "q4"]) == 0
    assert pd.read_csv(tmp_path / "out.csv").y4.tolist() == [4, 8]
    assert main(["describe", str(folder), "--variant", "q4", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["outputs"]) == ["y4"]
    assert main([*arguments, "q8"]) == 1
    assert "Hint: pass one of those, or leave out --variant." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "variant", "others"),
    [
        (SPEECH, None, "onnx/decoder_model_merged.onnx"),
        (SPEECH, "q4", "onnx/decoder_model_q4.onnx onnx/decoder_with_past_model_q4.onnx"),
        (DECODERS, None, ""),
        (DECODERS, "q4", "onnx/decoder_with_past_model_q4.onnx"),
        ("encoder_model.onnx decoder_with_past_model.onnx", None, "decoder_with_past_model.onnx"),
        ("model.onnx decoder_with_past_model.onnx", None, ""),
    ],
)
def test_a_language_models_other_files_are_of_its_variant(tmp_path, names, variant, others):
    found = Configuration.of(Bundle(with_files(tmp_path, names), variant=variant)).decoder_graphs
    assert [*found.values()] == [each.removeprefix("onnx/") for each in others.split()]


def test_only_onnxstreams_text_file_stands_for_a_folder(tmp_path):
    (path := tmp_path / "model.txt").write_text("a:Relu*input:x(1,2)*output:y(1,2)\n")
    assert list(describe(tmp_path).outputs) == ["y"]
    path.write_text("tree\nversion=v4\n")
    with pytest.raises(ModelError, match="no ONNX file"):
        describe(tmp_path)


@pytest.mark.parametrize("architectures", [["EncoderDecoderModel"], None])
def test_an_encoder_beside_its_decoder_generates_whatever_its_class(tmp_path, architectures):
    source = LanguageModel("text", layers=1)
    path = source.save(tmp_path, "merged") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"architectures": architectures}))
    texts = pd.DataFrame({"text": ["why"]})
    assert list(OnnxTransformer(tmp_path).fit(texts).get_feature_names_out()) == [
        "text",
        "complete",
    ]
    step = OnnxClassifier(tmp_path, inputs=Prompt("{text}"), candidates=["a", "b"]).fit(texts)
    likelier = source.logits([START], [*encode("why"), END])[0, encode("ab")]
    ends = [source.logits([START, n], [*encode("why"), END])[1] for n in encode("ab")]
    scores = likelier + log_softmax(ends, axis=1)[:, END]
    assert step.decision_function(texts) == pytest.approx(scores[1] - scores[0], abs=1e-4)
