"""Turn an image processor's settings into the options of ``Image``, as transformers reads it."""

import re
from pathlib import Path
from typing import Any

from onnxtransform._core.message import Words
from onnxtransform._inputs.image import detectors
from onnxtransform._inputs.image.timm import pretrained_cfg, timm_options
from onnxtransform._source.configs import (
    MODEL_CONFIG,
    Keys,
    read_model_config,
    read_settings,
    unsupported,
)
from onnxtransform._source.places import PROCESSOR_FILES

PREPROCESSOR, PROCESSOR = PROCESSOR_FILES
IMAGE_FILES = (PREPROCESSOR, PROCESSOR, MODEL_CONFIG)
_TIMM = "TimmWrapperImageProcessor"
KEYS = Keys(
    handled=(
        *("image_processor_type", "feature_extractor_type", "resample", "do_resize", "size"),
        *("default_to_square", "use_square_size", "crop_pct", "do_center_crop", "crop_size"),
        *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
    ),
    # Images reach a processor as RGB in transformers' pipelines, as they do here.
    harmless=(
        *("do_convert_rgb", "processor_class", "_processor_class", "_valid_processor_keys"),
        *("device", "disable_grouping", "return_tensors", "image_seq_length", "pad_size"),
        *("do_reduce_labels", "reduce_labels"),
    ),
    only={
        "do_pad": (None, False),
        "data_format": (None, "channels_first"),
        "input_data_format": (None,),
    },
)
_RESAMPLING = dict(enumerate(["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]))
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CROPPED = {"do_center_crop": True, "crop_size": 224}
_SHORTER_SIDE = {"default_to_square": False}
# These defaults hold where the file is silent: those of all classes, and then each class's own.
_COMMON = {
    **dict.fromkeys(["do_resize", "do_rescale", "do_normalize", "default_to_square"], True),
    "rescale_factor": 1 / 255,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {**_HALVES, "size": 224, "resample": 2},
    "Siglip": {**_HALVES, **_SHORTER_SIDE, "size": [224, 224], "resample": 3},
    "DeiT": {**_HALVES, **_CROPPED, "size": 256, "resample": 3},
    "Beit": {**_HALVES, "crop_size": 224, "size": 224, "resample": 3},
    "Bit": {**_CLIP, **_CROPPED, **_SHORTER_SIDE, "size": 224, "resample": 3},
    "CLIP": {**_CLIP, **_CROPPED, **_SHORTER_SIDE, "size": 224, "resample": 3},
    "MobileNetV1": {**_HALVES, **_CROPPED, **_SHORTER_SIDE, "size": 256, "resample": 2},
    "MobileNetV2": {**_HALVES, **_CROPPED, **_SHORTER_SIDE, "size": 256, "resample": 2},
    "ConvNext": {**_HALVES, **_SHORTER_SIDE, "size": 384, "resample": 3, "crop_pct": 224 / 256},
}
# The class for each model_type, where the file names none.
FAMILIES = {
    **{name.lower(): name for name in DEFAULTS if "Mobile" not in name},
    **dict.fromkeys(["swin", "swinv2", "vit_mae", "vit_msn", "ijepa", "swiftformer"], "ViT"),
    **dict.fromkeys(["resnet", "regnet", "convnextv2", "cvt"], "ConvNext"),
    **dict.fromkeys(["dinov2", "focalnet", "hiera"], "Bit"),
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
}
_CONVNEXT_SQUASHES_FROM = 384


def read_preprocessor(folders: list[Path]) -> dict[str, Any] | None:
    """Give the settings that transformers would take, with the class that reads them."""
    own = read_settings(folders, PROCESSOR).get("image_processor")
    file = own if isinstance(own, dict) else read_settings(folders, PREPROCESSOR)
    network = read_model_config(folders)
    if timm := pretrained_cfg(network):
        return {"image_processor_type": _TIMM, "pretrained_cfg": timm}
    if not file:
        return None
    kind = file.get("image_processor_type") or file.get("feature_extractor_type")
    kind = kind or network.get("image_processor_type")
    kind = kind or (FAMILIES | detectors.FAMILIES).get(str(network.get("model_type")))
    return {**file, "image_processor_type": kind}


def family_of(settings: dict[str, Any]) -> str:
    """Give the name of the processor's class, without its ending."""
    kind = str(settings.get("image_processor_type"))
    return re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", kind)


def file_of(settings: dict[str, Any]) -> str:
    return MODEL_CONFIG if "pretrained_cfg" in settings else PREPROCESSOR


def image_options(file: dict[str, Any], hint: Words) -> dict[str, Any]:
    """``hint`` is the way round a setting that is not implemented."""
    kind = file.get("image_processor_type")
    if kind == _TIMM and "pretrained_cfg" in file:
        return timm_options(file["pretrained_cfg"], hint)
    is_detector = (family := family_of(file)) in detectors.DEFAULTS
    keys, defaults = (detectors.KEYS, detectors.DEFAULTS) if is_detector else (KEYS, DEFAULTS)
    if family not in defaults:
        raise unsupported("image_processor_type", kind, PREPROCESSOR, hint)
    keys.check(file, PREPROCESSOR, hint)
    config = {**_COMMON, **defaults[family], **file}  # a null takes the place of a default too
    if family == "CLIP" and config.get("use_square_size"):
        config["size"] = [DEFAULTS[family]["size"]] * 2  # whatever the file's own size is

    def refusal(key: str) -> Exception:
        return unsupported(key, config.get(key), PREPROCESSOR, hint)

    def needed(key: str) -> Any:
        if config.get(key) is None:
            raise refusal(key)
        return config[key]

    def sides(key: str, square: bool) -> Any:
        if (found := _sides(config.get(key), square)) is None:
            raise refusal(key)
        return found

    resample = 2 if config["resample"] is None else config["resample"]
    if resample not in [*_RESAMPLING]:
        raise refusal("resample")
    options = {
        "resample": _RESAMPLING[resample],
        "scale": needed("rescale_factor") if config["do_rescale"] else 1,
        "mean": needed("image_mean") if config["do_normalize"] else None,
        "std": needed("image_std") if config["do_normalize"] else None,
    }
    if is_detector:
        found = detectors.size_and_frame(family, config) if config["do_resize"] else (False, None)
        if found is None:
            raise refusal("size")
        return {"size": found[0], "frame": found[1], **options}
    size: Any = sides("size", config["default_to_square"]) if config["do_resize"] else False
    crop = sides("crop_size", True) if config.get("do_center_crop") else None
    if isinstance(crop, int):
        raise refusal("crop_size")
    if family == "ConvNext" and isinstance(size, int) and size >= _CONVNEXT_SQUASHES_FROM:
        size = size, size
    elif family == "ConvNext" and size and isinstance(size, int):
        if crop and crop != (size, size):
            raise refusal("do_center_crop")  # a second crop, whose odd pixel may go the other way
        size, crop = int(size / needed("crop_pct")), (size, size)
    return {"size": size, "crop": crop, **options}


def _sides(given: Any, square: bool) -> tuple[int, int] | int | None:
    """Read a height and a width, or the length of the shorter side. Other forms give None."""
    if isinstance(given, dict):
        given = {side: size for side, size in given.items() if size is not None}
    match given:
        case int() if given > 0:
            return (given, given) if square else given
        case [int(height), int(width)]:
            return height, width
        case {"height": int(height), "width": int(width), **rest} if not rest:
            return height, width
        case {"shortest_edge": int(side), **rest} if not rest and side > 0:
            return side
    return None
