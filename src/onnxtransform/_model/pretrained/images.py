"""Turn a ``preprocessor_config.json`` into the options of ``Image``, as transformers reads it."""

import re
from pathlib import Path
from typing import Any

from onnxtransform._model.configs import read_model_config, read_settings, unsupported

PREPROCESSOR = "preprocessor_config.json"
_RESAMPLING = dict(enumerate(["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]))
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CROPPED = {"do_center_crop": True, "crop_size": 224}
_SHORTER_SIDE = {"default_to_square": False}
# For each class of transformers, what holds where the file is silent.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {**_HALVES, "size": 224, "resample": 2},
    "Siglip": {**_HALVES, "size": 224, "resample": 3},
    "DeiT": {**_HALVES, **_CROPPED, "size": 256, "resample": 3},
    "Beit": {**_HALVES, "crop_size": 224, "size": 224, "resample": 3},
    "Bit": {**_CLIP, **_CROPPED, **_SHORTER_SIDE, "size": 224, "resample": 3},
    "CLIP": {**_CLIP, **_CROPPED, **_SHORTER_SIDE, "size": 224, "resample": 3},
    "MobileNetV1": {**_HALVES, **_CROPPED, **_SHORTER_SIDE, "size": 256, "resample": 2},
    "MobileNetV2": {**_HALVES, **_CROPPED, **_SHORTER_SIDE, "size": 256, "resample": 2},
    "ConvNext": {**_HALVES, **_SHORTER_SIDE, "size": 384, "resample": 3, "crop_pct": 224 / 256},
}
# The class for each model_type, where the file names none.
_FAMILIES = {
    **{name.lower(): name for name in _DEFAULTS},
    **dict.fromkeys(["swin", "swinv2"], "ViT"),
    **dict.fromkeys(["resnet", "regnet", "convnextv2", "cvt"], "ConvNext"),
    "dinov2": "Bit",
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
}
_IMPLEMENTED = ("resize", "center_crop", "rescale", "normalize", "convert_rgb", "reduce_labels")
_CONVNEXT_SQUASHES_FROM = 384


def read_preprocessor(folders: list[Path]) -> dict[str, Any] | None:
    if not (file := read_settings(folders, PREPROCESSOR)):
        return None
    kind = file.get("image_processor_type") or file.get("feature_extractor_type")
    kind = kind or _FAMILIES.get(str(read_model_config(folders).get("model_type")))
    return {**file, "image_processor_type": kind}


def image_options(file: dict[str, Any]) -> dict[str, Any]:
    kind = file.get("image_processor_type")
    family = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(kind))
    if family not in _DEFAULTS:
        raise unsupported("image_processor_type", kind, PREPROCESSOR)
    config = {**_DEFAULTS[family], **{k: v for k, v in file.items() if v is not None}}
    for name, value in config.items():
        if name.startswith("do_") and name[3:] not in _IMPLEMENTED and value:
            raise unsupported(name, value, PREPROCESSOR)
    if config["resample"] not in [*_RESAMPLING]:
        raise unsupported("resample", config["resample"], PREPROCESSOR)
    size = crop = None
    if config.get("do_resize", True):
        size = _size(config, "size", config.get("default_to_square", True))
    if family == "ConvNext" and isinstance(size, int):
        squashed = size >= _CONVNEXT_SQUASHES_FROM
        size, crop = ((size, size), None) if squashed else (int(size / config["crop_pct"]), size)
    if config.get("do_center_crop"):
        crop = _size(config, "crop_size", True)
    normalizes = config.get("do_normalize", True)
    return {
        "size": size,
        "crop": crop,
        "resample": _RESAMPLING[config["resample"]],
        "scale": config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
        "mean": config["image_mean"] if normalizes else None,
        "std": config["image_std"] if normalizes else None,
    }


def _size(config: dict[str, Any], name: str, square: bool) -> Any:
    """A height and a width, or the length of the shorter side."""
    given = config.get(name)
    if isinstance(given, dict):
        given = {side: size for side, size in given.items() if size is not None}
    match given:
        case int():
            return (given, given) if square else given
        case [int(height), int(width)]:
            return height, width
        case {"height": int(height), "width": int(width), **rest} if not rest:
            return height, width
        case {"shortest_edge": int(side), **rest} if not rest:
            return side
    raise unsupported(name, given, PREPROCESSOR)
