"""Detectors get the pixels of transformers' processors, and give the objects that those read."""

import io
import json
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import torch
from transformers.image_utils import load_image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from conformance.test_images import IMAGES, VALUES, assert_equal_pixels, processor, theirs
from onnxtransform import Objects, OnnxTransformer
from onnxtransform._inputs.image.detectors import DEFAULTS, FAMILIES, KEYS
from onnxtransform._inputs.image.frames import place
from onnxtransform._tasks.objects.detector import HEADS
from tests.image_models import detector_folder, giving

SMALL = {"size": {"shortest_edge": 32, "longest_edge": 50}}
OWN_VALUES = {
    **{key: VALUES[key] for key in VALUES if key in KEYS},
    "size": [[32, 48], {"height": 33, "width": 18}, {"shortest_edge": 21, "longest_edge": 99}, 40],
    "max_size": [36],
    "do_pad": [True, False],
    "pad_and_return_pixel_mask": [True, False],
    "format": ["coco_panoptic"],
    "do_convert_annotations": [True, False],
    **KEYS.only,
}


@pytest.mark.parametrize("family", DEFAULTS)
def test_every_argument_and_every_saved_key_is_on_a_list(family):
    source = processor(family)
    keys = {*source.valid_kwargs.__annotations__, *source().to_dict()}
    assert [key for key in keys if key not in KEYS] == []
    assert OWN_VALUES.keys() == {*KEYS.handled, *KEYS.harmless, *KEYS.only}


@pytest.mark.parametrize("model_type", FAMILIES)
def test_a_model_type_has_the_processor_that_transformers_gives_it(model_type):
    own = IMAGE_PROCESSOR_MAPPING_NAMES[model_type]["pil"]
    assert own == processor(FAMILIES[model_type]).__name__


@pytest.mark.parametrize("family", DEFAULTS)
def test_the_defaults_and_each_listed_value(family, tmp_path):
    file, kind = tmp_path / "preprocessor_config.json", f"{family}ImageProcessor"
    tried = [{"max_size": 900}, {"size": 40, "max_size": 48}]
    tried += [{**SMALL, key: value} for key, values in OWN_VALUES.items() for value in values]
    compared = 0
    for settings in tried:
        file.write_text(json.dumps({"image_processor_type": kind, **settings}))
        try:
            expected = theirs(tmp_path)
        except (ValueError, AttributeError):
            continue  # transformers has no pixels for this value either
        assert_equal_pixels(tmp_path, expected)
        compared += 1
    assert compared > len(tried) - 5


@pytest.mark.parametrize(("family", "rule"), [("Detr", "detr"), ("Yolos", "yolos")])
def test_the_size_of_a_picture_of_any_shape(family, rule):
    source = processor(family)(size={"shortest_edge": 64, "longest_edge": 107})
    options = {"size": 64, "crop": None, "crop_rounding": "down"}
    options["frame"] = {"rule": rule, "longest": 107}
    for own in np.random.default_rng(0).integers(30, 130, (400, 2)).tolist():
        expected = source.resize(np.zeros((3, *own), np.uint8), source.size).shape[1:]
        assert place(tuple(own), options).fed == expected


@pytest.mark.parametrize("threshold", [None, 0.05])
@pytest.mark.parametrize("family", HEADS)
def test_the_objects_are_those_that_the_processor_reads(family, threshold, tmp_path):
    random = np.random.default_rng(0)
    tensors = {"logits": random.normal(0, 2, (60, 5)), "pred_boxes": random.random((60, 4))}
    names = list("abcde")[: 5 - (HEADS[family] == "softmax")]
    proto = giving("float[1,3,H,W] pixel_values", **tensors)
    detector_folder(tmp_path, proto, names, family, **SMALL)
    step = OnnxTransformer(tmp_path, outputs=Objects(threshold=threshold))
    outputs = SimpleNamespace(**{k: torch.tensor(v[None]).float() for k, v in tensors.items()})
    options = {"threshold": threshold} if threshold else {}
    rows = step.fit_transform(pa.table({"photo": IMAGES}))["objects"].to_pylist()
    for ours, file in zip(rows, IMAGES, strict=True):
        sizes = [load_image(PIL.Image.open(io.BytesIO(file))).size[::-1]]
        (own,) = processor(family)().post_process_object_detection(
            outputs, target_sizes=sizes, **options
        )
        assert [each["label"] for each in ours] == [names[each] for each in own["labels"]] != []
        expected = np.column_stack([own["scores"], own["boxes"]])
        np.testing.assert_allclose([[*each.values()][1:] for each in ours], expected, atol=1e-5)
