"""Image models are converted, and then give what transformers' pipelines and timm give."""

import io
import json

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import timm
import torch
import transformers
from transformers.image_utils import load_image

from conformance.test_images import IMAGES, processor
from onnxtransform import ModelError, Objects, OnnxTransformer
from onnxtransform._converter.converting import convert_folder
from onnxtransform._tasks.image_features import POOLED_BY_CLASS_TOKEN

TABLE = pa.table({"photo": IMAGES})
PICTURES = [load_image(PIL.Image.open(io.BytesIO(each))) for each in IMAGES]
LAYER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = {**LAYER, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
RESNET = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1], "layer_type": "basic"}
DETR_SIZES = ("layers", 1), ("attention_heads", 2), ("ffn_dim", 16)


@pytest.fixture(autouse=True)
def _same_weights():
    torch.manual_seed(0)


def converted(folder, *parts, **options):
    for each in parts:
        each.save_pretrained(folder / "source")
    convert_folder(folder / "source", folder / "onnx")
    return OnnxTransformer(folder / "onnx", **options).fit_transform(TABLE)


def pipeline(task, folder, images):
    return transformers.pipeline(task, folder / "source", image_processor=images, device="cpu")


def test_an_encoders_embedding(tmp_path):
    config = transformers.Dinov2Config(**VIT)
    images = processor("Bit")(size=30, crop_size=24)
    model = transformers.AutoModel.from_config(config)
    ours = converted(tmp_path, model, images, layout="nested")["embedding"].to_pylist()
    theirs = pipeline("image-feature-extraction", tmp_path, images)(PICTURES, pool=True)
    np.testing.assert_allclose(ours, np.reshape(theirs, (len(IMAGES), -1)), atol=1e-5)


@pytest.mark.parametrize("name", POOLED_BY_CLASS_TOKEN)
def test_the_models_whose_pooled_output_is_their_first_token(name):
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **VIT))
    result = model.eval()(torch.rand(2, 3, 32, 32))
    assert torch.equal(result.pooler_output, result.last_hidden_state[:, 0])


def test_a_pooler_that_the_checkpoint_lacks_is_left_out(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT), add_pooling_layer=False)
    result = converted(tmp_path, model, processor("ViT")(size=32), layout="nested")
    assert result.column_names == ["last_hidden_state"]


def test_a_classifiers_probabilities(tmp_path):
    config = transformers.ViTConfig(**VIT, id2label=dict(enumerate("abc")), initializer_range=0.3)
    images = processor("ViT")(size=32)
    ours = converted(tmp_path, transformers.ViTForImageClassification(config), images).to_pylist()
    theirs = pipeline("image-classification", tmp_path, images)(PICTURES)
    for row, own in zip(ours, theirs, strict=True):
        expected = {f"probability_{each['label']}": each["score"] for each in own}
        assert row == pytest.approx({"label": own[0]["label"], **expected}, abs=1e-5)


def saved_by_timm(folder, classes, **config):
    model = timm.create_model("test_resnet", num_classes=classes).eval()
    (folder / "source").mkdir()
    timm.models.save_for_hf(model, folder / "source", model_config=config, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(torch.stack([*map(transform, PICTURES)])).detach()


@pytest.mark.parametrize("names", [None, ["ant", "bee"]])
def test_timms_classifier_has_its_own_names_or_those_of_imagenet(names, tmp_path):
    own = {"label_names": names} if names else {}
    expected = saved_by_timm(tmp_path, len(names) if names else 1000, **own).softmax(1)
    result = converted(tmp_path).to_pandas()
    names = names or timm.data.ImageNetInfo().label_descriptions()
    assert list(result.label) == [names[each] for each in expected.argmax(1)]
    assert result.columns[1] == f"probability_{names[0]}"
    np.testing.assert_allclose(result.iloc[:, 1:], expected, rtol=1e-4)


def test_timms_model_without_classes_gives_its_features(tmp_path):
    expected = saved_by_timm(tmp_path, 0)
    ours = converted(tmp_path, layout="nested")["embedding"].to_pylist()
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_timm_is_not_sent_to_other_weights(tmp_path):
    saved_by_timm(tmp_path, 2)
    config = json.loads((file := tmp_path / "source" / "config.json").read_text())
    file.write_text(json.dumps({**config, "model_args": {"checkpoint_path": "other.pth"}}))
    with pytest.raises(ModelError, match="model_args"):
        converted(tmp_path)


def test_a_head_of_another_task_is_not_dropped(tmp_path):
    model = transformers.BeitForSemanticSegmentation
    transformers.BeitConfig(architectures=[model.__name__]).save_pretrained(tmp_path / "source")
    with pytest.raises(ModelError, match=model.__name__):
        converted(tmp_path)


def detr(**common):
    sizes = {f"{part}_{size}": n for part in ("encoder", "decoder") for size, n in DETR_SIZES}
    backbone = transformers.ResNetConfig(**RESNET, out_features=["stage2"])
    return transformers.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=6, init_std=0.3, **sizes, **common
    )


def yolos(**common):
    sizes = VIT | {"image_size": [32, 48], "patch_size": 16}
    return transformers.YolosConfig(
        **sizes, num_detection_tokens=6, initializer_range=0.3, **common
    )


@pytest.mark.parametrize(("family", "config"), [("Detr", detr), ("Yolos", yolos)])
def test_a_detectors_objects_in_pictures_of_any_shape(family, config, tmp_path):
    config = config(id2label=dict(enumerate("abc")))
    model = transformers.AutoModelForObjectDetection.from_config(config)
    images = processor(family)(size={"shortest_edge": 64, "longest_edge": 100})
    ours = converted(tmp_path, model, images, outputs=Objects(threshold=0))["objects"].to_pylist()
    theirs = pipeline("object-detection", tmp_path, images)(PICTURES, threshold=0)
    for row, own in zip(ours, theirs, strict=True):
        assert len(row) == len(own) == 6
        for each, expected in zip(row, own, strict=True):
            assert each["label"] == expected["label"]
            assert each["score"] == pytest.approx(expected["score"], abs=1e-4)
            assert {side: int(each[side]) for side in expected["box"]} == expected["box"]
