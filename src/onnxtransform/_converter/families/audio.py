"""Encoders of the waveform, such as wav2vec2, bare or with a head for transcripts or classes."""

from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch.nn.utils import parametrize

from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.family import Case, Export, Family
from onnxtransform._inputs.audio.extractor import FAMILIES, least_samples

_HEADS = {
    "ForCTC": "AutoModelForCTC",
    "ForSequenceClassification": "AutoModelForAudioClassification",
    "ForAudioFrameClassification": "AutoModelForAudioFrameClassification",
}
_BARE = ("Model", "ForPreTraining")
_INPUT = "input_values"
_LONG_FRAMES = 400


def _takes(checkpoint: Checkpoint) -> bool:
    """Another head, such as that for x-vectors, would be lost."""
    return checkpoint.model_type in FAMILIES and checkpoint.architecture.endswith((*_HEADS, *_BARE))


def _exports(checkpoint: Checkpoint) -> Iterator[Export]:
    """The graph has no mask, since ``Audio`` never pads a row."""
    head = next((own for end, own in _HEADS.items() if checkpoint.architecture.endswith(end)), "")
    kind = getattr(transformers, head or "AutoModel")
    # This vector replaces the frames that are masked in training.
    prefixes = ("", *(each.replace("-", "_") + "." for each in FAMILIES))
    model = checkpoint.load(kind, unused=[each + "masked_spec_embed" for each in prefixes])
    _compute_weights(model)
    least, frame = least_samples(model.config.to_dict()), model.config.inputs_to_logits_ratio
    generator = torch.Generator().manual_seed(0)

    def noise(rows: int, frames: int, more: int = 0) -> dict[str, torch.Tensor]:
        return {_INPUT: torch.randn(rows, least + frames * frame + more, generator=generator)}

    yield Export(
        module=model,
        inputs={_INPUT: {0: "batch", 1: "samples"}},
        outputs=["logits" if head else "last_hidden_state"],
        example=noise(2, 21),  # SEW pads its frames only if their number is odd
        cases=[
            Case("several recordings", noise(3, 11, frame - 1)),
            Case("a frame more", noise(2, 12, 1)),
            Case("the shortest recording", noise(1, 0)),
            Case("a long recording", noise(1, _LONG_FRAMES)),
        ],
    )


def _compute_weights(model: Any) -> None:
    """The positional convolution stores a direction and a length in place of its weight.

    The graph would multiply them in every run, and hold several copies of that large weight.
    """
    for module in [*filter(parametrize.is_parametrized, model.modules())]:
        for name in [*module.parametrizations]:
            parametrize.remove_parametrizations(module, name)
    model.requires_grad_(False)


FAMILY = Family(_takes, _exports)
