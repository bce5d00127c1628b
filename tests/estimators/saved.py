"""The estimators behind the committed pickles, each with a table and its right result.

`python -m tests.estimators.saved` writes those that the current format lacks. A pickle that has
been released is never written again.
"""

import contextlib
import io
import pickle
import tempfile
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import PIL.Image
from sklearn import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from onnxtransform import (
    Answer,
    Constant,
    Contributions,
    Generate,
    Image,
    Input,
    Objects,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    Output,
    Prompt,
    Text,
    accelerate,
    to_onnx,
)
from onnxtransform._scorer.migrations import FORMAT_VERSION
from tests.audio_models import recording, save_speller
from tests.helpers import columns, identity, model, save
from tests.image_models import photo, red_detr, red_yolo
from tests.language_models import LanguageModel
from tests.text_models import save_encoder, save_reader, tokenizer_json
from tests.whisper_models import Whisper, clip
from tests.zero_shot_models import clip_folder, embedder_folder, nli_folder, nli_logits

FOLDER = Path(__file__).parent / "pickles"


def external_data(folder):
    proto = model(
        "(float[N,2] x) => (y) { m = MatMul(x, w) y = ReduceMax(m, axes) }",
        w=np.arange(600, dtype="f").reshape(2, 300),
        axes=[1],
    )
    step = OnnxTransformer(
        str(save(proto, folder / "m.onnx", location="data")), keep=["id"], backend="stream"
    )
    return (
        step,
        pd.DataFrame({"id": ["k"], "a": [1], "b": [2]}),
        {"id": ["k"], "y": [299 + 2 * 599]},
    )


def classifier(folder):
    proto = model(
        '(int64[N,2] x) => (p) { f = Cast<to=1>(x) p = ai.onnx.ml.ZipMap<classlabels_strings=["b", "a"]>(f) }'
    )
    source = Input(["n", "city"], categories={"city": ["u", "v"]})
    step = OnnxTransformer(proto.SerializeToString(), inputs=source, handle_missing="propagate")
    return (
        step,
        pd.DataFrame({"n": [5, None], "city": ["v", "u"]}),
        {"p_b": [5, None], "p_a": [1, None]},
    )


def ragged(folder):
    proto = model(
        "(float[N,T] x, float[N,T] mask, float k) => (y) { m = Mul(x, mask) y = Mul(m, k) s = SequenceConstruct(k) }"
    )
    inputs = {"x": Input("x", pad=0, mask="mask"), "k": Constant(2)}
    step = OnnxTransformer(
        proto, inputs=inputs, outputs={"twice": Output("y"), "s": "s"}, layout="nested"
    )
    return step, pd.DataFrame({"x": [[1, 2], [3]]}), {"twice": [[2, 4], [6]], "s": [[2], [2]]}


def text(folder):
    proto = model("(int64[N,T] input_ids) => (y) { y = Cast<to=1>(input_ids) }")
    source = Text("t", max_length=9)
    step = OnnxTransformer(
        str(save_encoder(folder, proto)), inputs=source, outputs=Output("y", pool="mean")
    )
    return step, pd.DataFrame({"t": ["a", "b c"]}), {"y": [(2 + 4 + 3) / 3, (2 + 5 + 6 + 3) / 4]}


def paths(folder):
    """Its committed pickle of format 4 was made on Windows."""
    step, table, expected = text(folder / "Modèles 模型")
    model = Path(step.model)
    source = Text("t", tokenizer=model.parents[1] / "tokenizer.json", max_length=9)
    return step.set_params(model=model, inputs=source), table, expected


def image(folder):
    file = io.BytesIO()
    PIL.Image.new("RGB", (3, 2), (10, 20, 30)).save(file, "PNG")
    source = Image("i", size=1, crop=1, scale=1, mean=10, channels="BGR")
    step = OnnxTransformer(identity("float[N,1,1,3]"), inputs=source)
    return step, pd.DataFrame({"i": [file.getvalue()]}), {"y_0": [20], "y_1": [10], "y_2": [0]}


def transcripts(folder):
    step = OnnxTransformer(str(save_speller(folder / "speller")))
    return step, pd.DataFrame({"clip": [recording("AAB_B C")]}), {"text": ["ABB C"]}


def whisper(folder):
    step = OnnxTransformer(str(Whisper().save(folder / "whisper")))
    expected = {"text": ["ehkeehehehseehkeeepehkhkeehe", "lcelnnclpuneesszehacnnzcnnnnehnnnehsnz"]}
    return step, pd.DataFrame({"clip": [clip(0.6, 1), clip(3.3, 6)]}), expected


def _language_model(folder, source=None, **generation):
    sizes = {"width": 8, "wide": 8, "layers": 1, "positions": 400, "end_bias": 3}
    return str(LanguageModel(source, **sizes).save(folder, **generation))


_WORDS = pd.DataFrame({"t": ["one", "the other", "3"]})


def generation(folder):
    step = OnnxTransformer(
        _language_model(folder / "generation", repetition_penalty=1.5),
        inputs=Prompt("Say {t}", system="Be brief."),
        outputs=Generate(max_tokens=5, stop="\n"),
    )
    return step, _WORDS, {"text": ["Vhsc4", "k", ""], "complete": [False, True, True]}


def sampled_from_encoder(folder):
    asked = Generate(max_tokens=5, temperature=3, seed=3)
    step = OnnxTransformer(_language_model(folder / "sampled", "text", top_k=20), outputs=asked)
    return step, _WORDS, {"text": ["t", "e3kEk", "e<kxi"], "complete": [True, False, False]}


def records(folder):
    asked = Generate({"sure": bool, "size": Literal["small", "large"]}, max_tokens=50)
    path = _language_model(folder / "records")
    step = OnnxTransformer(path, inputs=Prompt("Rate {t}"), outputs=asked)
    return step, _WORDS, {"sure": [True, False, True], "size": ["small"] * 3}


def likelihood(folder):
    path, source = _language_model(folder / "likelihood"), Prompt("Go on: {t}", chat=False)
    step = OnnxClassifier(path, inputs=source, candidates=["b", "k", "x"])
    return step, _WORDS, ["k", "b", "b"]


def predictor(folder):
    step = OnnxClassifier(identity("float[N,2]"), logits="y", classes=["no", "maybe"])
    return step, pd.DataFrame({"a": [1, 0], "b": [0, 1]}), ["no", "maybe"]


def regressor(folder):
    return OnnxRegressor(identity("float[N]")), pd.DataFrame({"x": [1, 2]}), [1, 2]


def maps(folder):
    proto = model(
        """(map(string, float) cell, map(string, float) named, seq(float[T]) items) => (y) {
        a = ai.onnx.ml.DictVectorizer<string_vocabulary=["u", "v"]>(cell)
        b = ai.onnx.ml.DictVectorizer<string_vocabulary=["u", "v"]>(named)
        c = ConcatFromSequence<axis=0>(items) t = ReduceSum(c) y = Sum(a, b, t) }"""
    )
    inputs = {"cell": "cell", "named": ["v", "u"], "items": Input("items", fill=100)}
    table = pd.DataFrame({"cell": [{"v": 1}], "u": [10], "v": [20], "items": [[[None], [1000]]]})
    return OnnxTransformer(proto, inputs=inputs), table, {"y_0": [1110], "y_1": [1121]}


def accelerated(folder):
    """A graph with a branch in Python, and labels of text."""
    table = pd.DataFrame({"a": [1.0, 2.0, 3.0, 4.0], "b": [1.0, 0.0, 1.0, 0.0]})
    totals = FunctionTransformer(np.cumsum, kw_args={"axis": 0})
    parts = make_column_transformer((StandardScaler(), ["a"]), (totals, ["b"]))
    labels = ["low", "high", "high", "top"]
    source = make_pipeline(parts, DecisionTreeClassifier(random_state=0)).fit(table, labels)
    return accelerate(source, table), table, labels


def contributions(folder):
    """The score is a + b, so each value is the column's distance from its mean."""
    table = pd.DataFrame({"a": [0.0, 0.0, 8.0, 8.0], "b": [0.0, 2.0, 0.0, 2.0]})
    proto = to_onnx(DecisionTreeRegressor().fit(table, table.a + table.b), table)
    outputs = {"own": Contributions(), "given": Contributions(background=table[2:])}
    expected = {"own_a": [-4], "own_b": [-1], "own_base": [5]}
    expected |= {"given_a": [-8], "given_b": [-1], "given_base": [9]}
    return OnnxTransformer(proto, outputs=outputs), table[:1], expected


def answers(folder):
    folder = save_reader(folder / "reader", tokenizer_json(), {"b": 99}, {"c": 99})
    options = {"inputs": [Constant("a"), "t"], "outputs": Answer(optional=True)}
    expected = {"answer": ["b c"], "start": [2], "end": [5], "score": [1]}
    return OnnxTransformer(str(folder), **options), pd.DataFrame({"t": ["a b c d"]}), expected


def entailment(folder):
    step = OnnxClassifier(str(nli_folder(folder / "nli")), candidates={"x": "b c", "y": "h"})
    texts = ["a b c", "d", "h g a a", "", "e f"]
    logits = [[nli_logits(text, each)[1] for each in ("b c", "h")] for text in texts]
    return step, pd.DataFrame({"t": texts}), ["xy"[each] for each in np.argmax(logits, axis=1)]


def similarity(folder):
    step = OnnxClassifier(str(embedder_folder(folder / "embedder")), candidates=["a b", "h"])
    return step, pd.DataFrame({"t": ["h", "a b"]}), ["h", "a b"]


def towers(folder):
    step = OnnxTransformer(str(clip_folder(folder / "clip", "towers")), outputs="input_ids")
    return step, pd.DataFrame({"t": ["a", "b c"]}), {"input_ids": [[2, 4, 3], [2, 5, 6, 3]]}


def _one_box(step, score):
    box = {"label": "box", "score": score, "xmin": 8, "ymin": 4, "xmax": 40, "ymax": 20}
    return step, pd.DataFrame({"i": [photo(64, 32, (8, 4, 40, 20))]}), {"objects": [[box]]}


def letterboxed_objects(folder):
    return _one_box(OnnxTransformer(red_yolo("N,3,H,W"), outputs=Objects(overlap=0.5)), 1)


def masked_objects(folder):
    folder = red_detr(folder / "detr", "N,H,W", size=32, max_size=32, rescale_factor=1)
    return _one_box(OnnxTransformer(str(folder)), 1)


def image_features(folder):
    proto = model(
        "(float[N,3,1,1] pixel_values) => (pooler_output) { pooler_output = Flatten(pixel_values) }"
    )
    save(proto, folder / "encoder" / "model.onnx")
    (folder / "encoder" / "config.json").write_text('{"num_channels": 3}')
    step = OnnxTransformer(str(folder / "encoder"), inputs=Image("i", scale=1), layout="nested")
    return step, pd.DataFrame({"i": [photo(1, 1, (0, 0, 1, 1))]}), {"embedding": [[255, 0, 0]]}


CASES = {
    case.__name__: case
    for case in (
        *(external_data, classifier, ragged, text, image, predictor, regressor, maps, paths),
        answers,
        transcripts,
        *(whisper, generation, sampled_from_encoder, records, likelihood),
        *(accelerated, contributions),
        *(letterboxed_objects, masked_objects, image_features),
        *(entailment, similarity, towers),
    )
}


def check(file, scratch):
    """The pickled estimator, and a clone of it that is fitted anew, give the right result."""
    _, data, expected = CASES[file.stem](scratch)
    step = pickle.loads(file.read_bytes())
    for each in (step, clone(step).fit(data)):
        predicts = hasattr(each, "predict")
        result = each.predict(data).tolist() if predicts else columns(each.transform(data))
        assert result == expected, f"{file} gives {result}"


def current_folder():
    return FOLDER / f"format-{FORMAT_VERSION}"


if __name__ == "__main__":
    current_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, case in CASES.items():
            if not (file := current_folder() / f"{name}.pickle").exists():
                step, data, _ = case(Path())
                file.write_bytes(pickle.dumps(step.fit(data)))
