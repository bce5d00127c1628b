"""Turn timm's ``pretrained_cfg`` into the options of ``Image``, as timm does for evaluation."""

import math
from typing import Any

from onnxtransform._core.message import Words
from onnxtransform._source.configs import MODEL_CONFIG, Keys, unsupported

KEYS = Keys(
    handled=("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std"),
    # timm takes the sizes that start with "test_" only when it is asked to.
    harmless=(
        *("test_input_size", "test_crop_pct", "test_pool_size", "min_input_size"),
        *("fixed_input_size", "pool_size", "first_conv", "classifier", "custom_load"),
        *("num_classes", "num_features", "label_offset", "label_names", "label_descriptions"),
        *("labels", "architecture", "tag", "source", "url", "file", "state_dict", "hf_hub_id"),
        *("hf_hub_filename", "license", "description", "origin_url", "notes"),
        *("paper_name", "paper_ids"),
    ),
)
_DEFAULTS = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")


def pretrained_cfg(network: dict[str, Any]) -> dict[str, Any] | None:
    """Find timm's settings in a ``config.json``. Early files have these keys at the top."""
    if isinstance(found := network.get("pretrained_cfg"), dict):
        return found
    return network if {"architecture", "input_size"} <= network.keys() else None


def timm_options(given: dict[str, Any], hint: Words) -> dict[str, Any]:
    KEYS.check(given, MODEL_CONFIG, hint)
    config: dict[str, Any] = {key: given.get(key) or value for key, value in _DEFAULTS.items()}

    def refusal(key: str) -> Exception:
        return unsupported(key, config[key], MODEL_CONFIG, hint)

    match config["input_size"]:
        case [3, int(height), int(width)]:
            crop = height, width
        case _:
            raise refusal("input_size")
    if config["interpolation"] not in _INTERPOLATIONS:
        raise refusal("interpolation")
    if not isinstance(share := config["crop_pct"], int | float) or not 0 < share <= 1:
        raise refusal("crop_pct")
    size: Any = tuple(math.floor(side / share) for side in crop)
    if config["crop_mode"] == "center" and size[0] == size[1]:
        size = size[0]
    elif config["crop_mode"] != "squash":
        raise refusal("input_size" if config["crop_mode"] == "center" else "crop_mode")
    return {
        "size": size,
        "crop": crop,
        "crop_rounding": "even",
        "resample": config["interpolation"],
        "mean": config["mean"],
        "std": config["std"],
    }
