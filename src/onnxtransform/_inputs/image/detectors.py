"""The image processors of transformers' detectors, each of which also reads its model's outputs."""

from typing import Any

from onnxtransform._source.configs import Keys

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_LONGEST = 1333
_DETR = {
    **_IMAGENET,
    "size": {"shortest_edge": 800, "longest_edge": _LONGEST},
    "resample": 2,
    "default_to_square": False,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["Detr", "Yolos", "ConditionalDetr", "DeformableDetr"], _DETR),
    "RTDetr": {**_DETR, "size": [640, 640], "do_normalize": False},
}
FAMILIES = {
    **dict.fromkeys(["detr", "table-transformer"], "Detr"),
    "yolos": "Yolos",
    "deformable_detr": "DeformableDetr",
    "rt_detr": "RTDetr",
}
KEYS = Keys(
    handled=(
        *("image_processor_type", "feature_extractor_type", "resample", "do_resize", "size"),
        *("max_size", "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
    ),
    # These pad to a batch's largest picture, and the pipeline gives them one at a time.
    harmless=(
        *("do_pad", "pad_and_return_pixel_mask", "format", "do_convert_annotations"),
        *("do_convert_rgb", "processor_class", "_processor_class", "_valid_processor_keys"),
        *("device", "disable_grouping", "return_tensors", "image_seq_length"),
        *("do_center_crop", "crop_size"),
    ),
    only={
        "pad_size": (None,),
        "default_to_square": (False,),
        "data_format": (None, "channels_first"),
        "input_data_format": (None,),
    },
)


def size_and_frame(family: str, config: dict[str, Any]) -> tuple[Any, Any] | None:
    """Read ``size`` and ``max_size``. The forms that are not implemented give None."""
    size = config["size"]
    if isinstance(size, dict):
        size = {side: pixels for side, pixels in size.items() if pixels is not None}
    elif isinstance(size, int) and family != "RTDetr":
        size = {"shortest_edge": size, "longest_edge": config.get("max_size", _LONGEST)}
    match size:
        case [int(height), int(width)]:
            return (height, width), None
        case {"height": int(height), "width": int(width)} if len(size) == 2:
            return (height, width), None
        case {"shortest_edge": int(shortest), "longest_edge": int(longest)} if len(size) == 2:
            frame = {"rule": "yolos" if family == "Yolos" else "detr", "longest": longest}
            return (shortest, frame) if min(shortest, longest) > 0 else None
    return None
