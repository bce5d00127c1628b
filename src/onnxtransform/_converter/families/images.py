"""Image encoders, classifiers and detectors, of transformers and of timm."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

from onnxtransform._converter.checkpoint import SAFELY, Checkpoint
from onnxtransform._converter.family import Case, Export, Family, Tensors
from onnxtransform._core.errors import ModelError
from onnxtransform._source.configs import MODEL_CONFIG, unsupported

_PIXELS, _POOLED = "pixel_values", "pooler_output"
_HEADS = {
    "ForImageClassification": ("logits",),
    "ForImageClassificationWithTeacher": ("logits",),
    "ForObjectDetection": ("logits", "pred_boxes"),
    "ModelWithProjection": ("image_embeds", "last_hidden_state"),
}
_PRETRAINING = "ForPreTraining", "ForMaskedImageModeling"
# With these arguments, timm would load other weights than the checkpoint's.
_LOADING = "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path"
_PICTURES = (240, 320), (333, 250), (256, 256)
_TRACED, _ODD = (224, 288), (203, 147)


def _is_timm(checkpoint: Checkpoint) -> bool:
    return "pretrained_cfg" in checkpoint.config


def _class_of(checkpoint: Checkpoint) -> Any:
    """Give None for a head whose outputs are not known, rather than leave that head out."""
    name, config = checkpoint.architecture, checkpoint.config
    if _is_timm(checkpoint) and not name:
        has_classes = config.get("num_classes", config["pretrained_cfg"].get("num_classes"))
        name = "TimmWrapperForImageClassification" if has_classes else "TimmWrapperModel"
    if ending := next((each for each in _PRETRAINING if name.endswith(each)), None):
        name = name.removesuffix(ending) + "Model"
    is_encoder = name.endswith("Model") and not config.get("is_encoder_decoder")
    return getattr(transformers, name, None) if is_encoder or name.endswith((*_HEADS,)) else None


def _takes(checkpoint: Checkpoint) -> bool:
    is_video = "num_frames" in checkpoint.config
    return not is_video and getattr(_class_of(checkpoint), "main_input_name", "") == _PIXELS


def _exports(checkpoint: Checkpoint) -> Iterator[Export]:
    kind = _class_of(checkpoint)
    outputs = next((names for end, names in _HEADS.items() if kind.__name__.endswith(end)), ())
    pixels = _processed_pictures(checkpoint)
    if _is_timm(checkpoint):
        model = _load_timm(checkpoint, kind)
    else:
        model = checkpoint.load(kind, unused=() if outputs else ("pooler.",))

    def forward(pixel_values: torch.Tensor) -> Tensors:
        return dict(model(pixel_values=pixel_values, return_dict=True))

    if not outputs:  # a pooler that the checkpoint lacks would be random
        has_pooler = not checkpoint.missing and _POOLED in forward(pixels[0])
        outputs = ("last_hidden_state", *[_POOLED] * has_pooler)
    axes, first = {0: "batch"}, pixels[0]
    if len({each.shape for each in pixels}) == 1:
        example, batch = torch.cat(pixels[:2]), torch.cat(pixels)
    else:
        axes |= {2: "height", 3: "width"}
        example, batch = _resized(pixels[:2], _TRACED), _resized(pixels, _ODD)
    yield Export(
        module=model,
        forward=forward,
        inputs={_PIXELS: axes},
        outputs=outputs,
        example={_PIXELS: example},
        cases=[Case("one picture", {_PIXELS: first}), Case("three pictures", {_PIXELS: batch})],
    )


def _processed_pictures(checkpoint: Checkpoint) -> list[torch.Tensor]:
    """Give the source's pixels for a wide, a tall and a square picture of coloured blocks."""
    try:
        options = {} if _is_timm(checkpoint) else {"backend": "pil"}
        processor = transformers.AutoImageProcessor.from_pretrained(
            checkpoint.folder, **options, **SAFELY
        )
    except OSError:
        raise ModelError(
            "The model has no preprocessor_config.json, which says the size of its pictures.",
            "save its image processor into the same folder, with save_pretrained().",
        ) from None
    random, pixels = np.random.default_rng(0), []
    for height, width in _PICTURES:
        blocks = random.integers(0, 256, (16, 16, 3), np.uint8).repeat(24, 0).repeat(24, 1)
        picture = transformers.image_transforms.to_pil_image(blocks[:height, :width])
        pixels.append(processor(picture, return_tensors="pt")[_PIXELS].float())
    return pixels


def _resized(pixels: list[torch.Tensor], size: tuple[int, int]) -> torch.Tensor:
    return torch.cat([torch.nn.functional.interpolate(each, size) for each in pixels])


def _load_timm(checkpoint: Checkpoint, kind: Any) -> Any:
    """timm keeps ImageNet's class names in its own package, so they are added to config.json."""
    import timm

    config = checkpoint.config
    arguments = dict(config.get("model_args") or {})
    arguments.pop("num_classes", None)  # timm saves it twice, and transformers would pass both
    if arguments.keys() & _LOADING:
        hint = "remove the arguments that load weights from a local copy of that file."
        raise unsupported("model_args", config["model_args"], MODEL_CONFIG, hint)
    timm.layers.set_fused_attn(False)
    model = checkpoint.load(kind, model_args=arguments)
    added: dict[str, Any] = {"architectures": [kind.__name__]}
    if kind.__name__.endswith((*_HEADS,)):
        own = config.get("label_names") or config["pretrained_cfg"].get("label_names")
        added["label_names"] = own or list(model.config.id2label.values())
    (checkpoint.destination / MODEL_CONFIG).write_text(
        json.dumps(config | added, indent=2), "utf-8"
    )
    return model


FAMILY = Family(_takes, _exports)
