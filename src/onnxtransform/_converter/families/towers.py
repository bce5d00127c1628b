"""CLIP and SigLIP: a graph for each tower, and the scale of the logits beside them."""

import json
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.family import Case, Export, Family, Tensors
from onnxtransform._converter.texts import TEXTS, TOKEN_AXES, text_cases, text_example, tokenized
from onnxtransform._source.places import LOGIT_SCALE

_ARCHITECTURES = ("CLIPModel", "SiglipModel")


def _takes(checkpoint: Checkpoint) -> bool:
    return checkpoint.architecture in _ARCHITECTURES


def _exports(checkpoint: Checkpoint) -> Iterator[Export]:
    model = checkpoint.load(getattr(transformers, checkpoint.architecture))
    scale = {
        "scale": float(model.logit_scale.exp()),
        "bias": float(getattr(model, "logit_bias", 0)),
    }
    (checkpoint.destination / LOGIT_SCALE).write_text(json.dumps(scale), "utf-8")
    yield _text_tower(model, checkpoint.tokenizer)
    yield _vision_tower(model)


def _text_tower(model: Any, tokenizer: Any) -> Export:
    def forward(**feeds: Any) -> Tensors:
        return {"text_embeds": model.get_text_features(**feeds).pooler_output}

    longest = model.config.text_config.max_position_embeddings
    names = ["input_ids", *["attention_mask"] * ("attention_mask" in tokenizer.model_input_names)]
    cases = [*text_cases(tokenizer, names, longest)]
    full = tokenized(tokenizer, TEXTS, names, longest, padding=longest)
    return Export(
        file="text_model.onnx",
        module=model,
        forward=forward,
        inputs=dict.fromkeys(names, TOKEN_AXES),
        outputs=["text_embeds"],
        example=text_example(tokenizer, names, longest),
        cases=[*cases, Case("rows that are padded to the full length", full)],
    )


def _vision_tower(model: Any) -> Export:
    def forward(**feeds: Any) -> Tensors:
        return {"image_embeds": model.get_image_features(**feeds).pooler_output}

    config, random = model.config.vision_config, torch.Generator().manual_seed(0)

    def pixels(count: int) -> Tensors:
        shape = count, config.num_channels, config.image_size, config.image_size
        return {"pixel_values": torch.randn(shape, generator=random)}

    return Export(
        file="vision_model.onnx",
        module=model,
        forward=forward,
        inputs={"pixel_values": {0: "batch_size"}},
        outputs=["image_embeds"],
        example=pixels(2),
        cases=[Case("one image", pixels(1)), Case("several images", pixels(5))],
    )


FAMILY = Family(_takes, _exports)
