"""An Image takes what it leaves out from the configuration that lies with its model."""

import io
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from sklearn.base import clone

from onnxtransform import CastError, Image, ModelError, OnnxTransformer
from tests.helpers import assert_close, model, save

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
PHOTO = PIL.Image.fromarray(PIXELS)
FREE = "H,W"


def image_model(folder, sides="4,4", config=None, **preprocessor):
    graph = model(f"(float[N,3,{sides}] pixel_values) => (y) {{ y = Neg(pixel_values) }}")
    path = save(graph, folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps(config or {"model_type": "vit"}))
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return path


def photos(*cells):
    return pd.DataFrame({"photo": np.fromiter(cells, object)})


def assert_fed(step, image, mean=0.5, std=0.5, scale=1 / 255):
    (result,) = step.set_params(layout="nested").fit_transform(photos(PHOTO))["y"]
    expected = -((np.array(image) * scale - mean) / std).transpose(2, 0, 1)
    assert result.shape == expected.shape
    assert_close(result, expected, 1e-6)


@pytest.mark.parametrize(
    ("preprocessor", "expected"),
    [
        ({"size": 4}, PHOTO.resize((4, 4), 2)),
        ({"feature_extractor_type": "ViTFeatureExtractor", "size": 4}, PHOTO.resize((4, 4), 2)),
        (
            {"image_processor_type": "ConvNextImageProcessor", "size": 4, "crop_pct": 0.6},
            PHOTO.resize((8, 6), 3).crop((2, 1, 6, 5)),
        ),
        ({"do_resize": False, "do_center_crop": True, "crop_size": 4}, PHOTO.crop((4, 2, 8, 6))),
    ],
)
def test_images_of_every_kind_of_cell(tmp_path, preprocessor, expected):
    image_model(tmp_path, **preprocessor, image_std=[0.5, 1, 2])
    PHOTO.save(file := io.BytesIO(), "PNG")
    cells = (
        PHOTO,
        PIXELS,
        PIXELS.tolist(),
        {"bytes": file.getvalue(), "path": None},
        PIL.Image.open(file),
    )
    values = -((np.array(expected) / 255 - 0.5) / [0.5, 1, 2]).transpose(2, 0, 1)
    for cache in (None, tmp_path / "cache"):
        assert_close(
            OnnxTransformer(tmp_path, cache=cache).transform(photos(*cells)), [values] * 5, 1e-6
        )
    with pytest.raises(CastError, match=r"an array of float64 .* in row 1"):
        OnnxTransformer(tmp_path).transform(photos(PIXELS, PIXELS / 255))


@pytest.mark.parametrize("fitted", [False, True])
def test_a_file_takes_the_configuration_beside_it_and_its_pickle_keeps_that(tmp_path, fitted):
    path = image_model(tmp_path / "vit", size=4, resample=3)
    step = OnnxTransformer(path, inputs=Image("photo"))
    saved = pickle.dumps(step.fit(photos(PHOTO)) if fitted else step)
    assert_fed(step, PHOTO.resize((4, 4), 3))
    shutil.rmtree(path.parent)
    assert_fed(clone(pickle.loads(saved)), PHOTO.resize((4, 4), 3))


def test_what_the_user_gives_comes_before_the_configuration(tmp_path):
    path = image_model(tmp_path, size=4)
    assert_fed(OnnxTransformer(path, inputs=Image("photo", mean=0)), PHOTO.resize((4, 4), 2), 0)


def test_a_whole_processor_comes_before_the_preprocessor(tmp_path):
    image_model(tmp_path, FREE, size=4)
    own = {"image_processor": {"image_processor_type": "ViTImageProcessor", "size": 6}}
    (tmp_path / "processor_config.json").write_text(json.dumps(own))
    assert_fed(OnnxTransformer(tmp_path), PHOTO.resize((6, 6), 2))


def test_a_null_switches_a_step_off_and_siglip_resizes_the_shorter_side(tmp_path):
    kind = {"image_processor_type": "SiglipImageProcessor", "size": 6}
    image_model(tmp_path, FREE, **kind, do_rescale=None, do_normalize=None)
    assert_fed(OnnxTransformer(tmp_path), PHOTO.resize((8, 6), 3), 0, 1, 1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # Of the margin of 3 columns, torchvision leaves 2 on the left, and transformers 1.
        ({"crop_pct": 0.8}, PHOTO.resize((8, 6), 3).crop((2, 0, 7, 5))),
        ({"crop_pct": 0.6, "crop_mode": "squash"}, PHOTO.resize((8, 8), 3).crop((2, 2, 7, 7))),
        ({"crop_pct": 1, "interpolation": "bilinear"}, PHOTO.resize((6, 5), 2).crop((0, 0, 5, 5))),
    ],
)
def test_a_model_of_timm_is_resized_and_cropped_as_torchvision_does(tmp_path, settings, expected):
    own = {"input_size": [3, 5, 5], "test_input_size": [3, 7, 7], "std": [1, 2, 4], **settings}
    path = image_model(tmp_path, FREE, {"architecture": "resnet18", "pretrained_cfg": own})
    for step in (OnnxTransformer(tmp_path), OnnxTransformer(path, inputs=Image("photo"))):
        assert_fed(step, expected, np.array([0.485, 0.456, 0.406]), [1, 2, 4])


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"size": 4, "do_pad": True}, "do_pad"),
        ({"size": 4, "include_top": True}, "include_top"),
        ({"size": {"longest_edge": 4}}, "size"),
        ({"size": 4, "image_mean": None}, "image_mean"),
        ({"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        ({"config": {"pretrained_cfg": {"crop_mode": "border"}}}, "crop_mode"),
        ({"config": {"pretrained_cfg": {"crop_border_pixels": 2}}}, "crop_border_pixels"),
    ],
)
def test_a_setting_on_no_list_is_refused_by_name_until_the_user_says_it_all(tmp_path, files, named):
    path = image_model(tmp_path, FREE, **files)
    for given in (tmp_path, path):
        for source in (Image("photo"), Image("photo", mean=0.5, std=0.5), Image("photo", size=4)):
            with pytest.raises(ModelError, match=named):
                OnnxTransformer(given, inputs=source).fit(photos(PHOTO))
        source = Image("photo", size=(4, 4), mean=0.5, std=0.5)
        assert_fed(OnnxTransformer(given, inputs=source), PHOTO.resize((4, 4), 2))


def test_a_model_by_name_without_a_configuration_asks_for_a_size_that_its_input_leaves_free(
    tmp_path,
):
    source = Image("photo", mean=0.5, std=0.5)
    image_model(tmp_path, FREE)
    with pytest.raises(ModelError, match=r"size=\.\.\., mean="):
        OnnxTransformer(tmp_path, inputs=source).fit(photos(PHOTO))
    image_model(tmp_path)
    assert_fed(OnnxTransformer(tmp_path, inputs=source), PHOTO.resize((4, 4), 2))
