"""Images by name get the pixels that transformers' pipelines give their models."""

import io
import json

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import transformers
from transformers.image_utils import load_image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from onnxtransform import ModelError, OnnxTransformer
from onnxtransform._inputs.image.processors import DEFAULTS, FAMILIES, KEYS
from tests.helpers import model, save

MODEL = model("(float[N,3,H,W] pixel_values) => (y) { y = Identity(pixel_values) }")
SMALL = {"size": 16, "crop_size": 12}
VALUES = {
    "image_processor_type": [],
    "feature_extractor_type": [],
    "resample": [0, 1, 2, 3, 4, 5, None],
    "do_resize": [True, False, None],
    "size": [15, [14, 17], {"height": 13, "width": 18}, {"shortest_edge": 15}, 384],
    "default_to_square": [True, False, None],
    "use_square_size": [True, False],
    "crop_pct": [0.5, 0.9, 1.0],
    "do_center_crop": [True, False, None],
    "crop_size": [11, [9, 12], {"height": 12, "width": 7}],
    "do_rescale": [True, False, None],
    "rescale_factor": [0.5, 1],
    "do_normalize": [True, False, None],
    "image_mean": [0.25, [0.1, 0.2, 0.3]],
    "image_std": [2.0, [0.1, 0.2, 0.3]],
    "do_convert_rgb": [True, False, None],
    "do_reduce_labels": [True],
    "reduce_labels": [True],
    "disable_grouping": [True],
    "image_seq_length": [7],
    "pad_size": [32],
    "device": ["cpu"],
    "return_tensors": ["pt"],
    "processor_class": ["CLIPProcessor"],
    "_processor_class": ["CLIPProcessor"],
    "_valid_processor_keys": [["images"]],
    **KEYS.only,
}


def processor(family):
    return getattr(transformers, f"{family}ImageProcessorPil")


def hard_images():
    """Wide, tall and odd ones, with alpha, in grey, with a palette, and rotated by EXIF."""
    random, files = np.random.default_rng(0), []
    for mode, size in (("RGB", (37, 22)), ("RGBA", (21, 40)), ("L", (23, 23)), ("P", (30, 19))):
        pixels = random.integers(0, 256, (*size, 4), np.uint8)
        image, exif = PIL.Image.fromarray(pixels).convert(mode), PIL.Image.Exif()
        exif[0x0112] = 6 if mode == "RGB" else 1
        image.save(file := io.BytesIO(), "PNG", exif=exif)
        files.append(file.getvalue())
    return files


IMAGES = hard_images()


def theirs(folder):
    source = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    opened = (load_image(PIL.Image.open(io.BytesIO(each))) for each in IMAGES)
    return [source(image, return_tensors="np")["pixel_values"][0] for image in opened]


def assert_equal_pixels(folder, expected):
    save(MODEL, folder / "model.onnx")
    step = OnnxTransformer(folder, layout="nested")
    for ours, own in zip(
        step.transform(pd.DataFrame({"photo": IMAGES}))["y"], expected, strict=True
    ):
        np.testing.assert_allclose(ours, own, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("family", DEFAULTS)
def test_every_argument_and_every_saved_key_is_on_a_list(family):
    source = processor(family)
    keys = {*source.valid_kwargs.__annotations__, *source().to_dict()}
    assert [key for key in keys if key not in KEYS] == []


def test_every_listed_key_is_tried():
    assert VALUES.keys() == {*KEYS.handled, *KEYS.harmless, *KEYS.only}


@pytest.mark.parametrize("model_type", FAMILIES)
def test_a_model_type_has_the_processor_that_transformers_gives_it(model_type):
    own = IMAGE_PROCESSOR_MAPPING_NAMES[model_type]["pil"]
    assert own == processor(FAMILIES[model_type]).__name__


@pytest.mark.parametrize("family", DEFAULTS)
def test_the_defaults_and_a_saved_processor(family, tmp_path):
    file = tmp_path / "preprocessor_config.json"
    file.write_text(json.dumps({"feature_extractor_type": f"{family}FeatureExtractor"}))
    assert_equal_pixels(tmp_path, theirs(tmp_path))
    processor(family)(**SMALL).save_pretrained(tmp_path)
    assert_equal_pixels(tmp_path, theirs(tmp_path))


@pytest.mark.parametrize("key", [key for key, values in VALUES.items() if values])
@pytest.mark.parametrize("family", DEFAULTS)
def test_each_listed_value(family, key, tmp_path):
    compared = 0
    for value in VALUES[key]:
        settings = {"image_processor_type": f"{family}ImageProcessor", **SMALL, key: value}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
        try:
            expected = theirs(tmp_path)
        except (ValueError, AttributeError):
            continue  # transformers has no pixels for this value either
        if family == "ConvNext" and key == "do_center_crop" and value:
            with pytest.raises(ModelError, match="do_center_crop"):
                assert_equal_pixels(tmp_path, expected)
        else:
            assert_equal_pixels(tmp_path, expected)
            compared += 1
    assert compared


def test_a_processor_of_text_and_images_as_transformers_saves_it(tmp_path):
    images = processor("CLIP")(**SMALL)
    transformers.CLIPProcessor(images, transformers.CLIPTokenizer()).save_pretrained(tmp_path)
    assert_equal_pixels(tmp_path, theirs(tmp_path))
