"""An image encoder by name gives its own pooled vector, and timm's classifier its classes."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest

from onnxtransform import OnnxClassifier, OnnxTransformer
from tests.helpers import model, save

PHOTOS = pd.DataFrame({"photo": [PIL.Image.new("RGB", (9, 5), each) for each in ("red", "cyan")]})
COLOURS = [[1, 0, 0], [0, 1, 1]]
NODES = {
    "pooler_output": "pooler_output = GlobalAveragePool(pixel_values)",
    "image_embeds": "m = ReduceMean<keepdims=0>(pixel_values, sides) image_embeds = Neg(m)",
    "last_hidden_state": "t = Reshape(pixel_values, flat) "
    "last_hidden_state = Transpose<perm=[0,2,1]>(t)",
    "logits": "logits = ReduceMean<keepdims=0>(pixel_values, sides)",
}


def encoder(folder, outputs, **config):
    declared = ", ".join(outputs).replace("pooler_output", "float[N,3,1,1] pooler_output")
    body = " ".join(NODES[name] for name in outputs)
    text = f"(float[N,3,2,2] pixel_values) => ({declared}) {{ {body} }}"
    save(model(text, sides=[2, 3], flat=[0, 3, 4]), folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps(config))
    processor = {"image_processor_type": "ViTImageProcessor", "size": 2, "do_normalize": False}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


@pytest.mark.parametrize(
    ("outputs", "config", "sign"),
    [
        (["last_hidden_state", "pooler_output"], {"model_type": "resnet", "num_channels": 3}, 1),
        (
            ["pooler_output", "image_embeds"],
            {"model_type": "clip_vision_model", "image_size": 2},
            -1,
        ),
        (["last_hidden_state"], {"model_type": "dinov2", "image_size": 2}, 1),
    ],
)
def test_the_embedding_is_the_models_own_pooled_output(outputs, config, sign, tmp_path):
    step = OnnxTransformer(encoder(tmp_path / "m", outputs, **config), layout="nested").fit(PHOTOS)
    saved = pickle.dumps(step)
    shutil.rmtree(tmp_path / "m")
    result = pickle.loads(saved).transform(PHOTOS)
    assert list(result) == ["embedding"]
    np.testing.assert_allclose(result.embedding.tolist(), np.multiply(COLOURS, sign))


def test_no_pooling_is_made_up_for_a_model_that_has_none(tmp_path):
    folder = encoder(tmp_path, ["last_hidden_state"], model_type="vit", image_size=2)
    result = OnnxTransformer(folder, layout="nested").fit_transform(PHOTOS)
    assert list(result) == ["last_hidden_state"]


def test_the_classes_of_timm_are_its_label_names(tmp_path):
    config = {"architectures": ["TimmWrapperForImageClassification"], "label_names": [*"rgb"]}
    config["pretrained_cfg"] = {"input_size": [3, 2, 2], "mean": [0, 0, 0], "std": [1, 1, 2]}
    folder = encoder(tmp_path, ["logits"], **config)
    assert list(OnnxClassifier(folder).fit(PHOTOS).predict(PHOTOS)) == ["r", "g"]
