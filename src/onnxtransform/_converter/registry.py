"""The families, and the choice among them."""

import importlib

from onnxtransform._converter.checking import OWN_EXPORT
from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.family import Family
from onnxtransform._core.errors import ModelError

# The first module whose FAMILY takes a checkpoint converts it.
_MODULES = (
    "towers",
    "audio",
    "images",
    "decoders",
    "encoder_decoders",
    # The most general comes last.
    "text",
)


def family_of(checkpoint: Checkpoint) -> Family:
    for name in _MODULES:
        family: Family = importlib.import_module(f"{__package__}.families.{name}").FAMILY
        if family.takes(checkpoint):
            return family
    raise ModelError(
        f"The architecture {checkpoint.architecture or checkpoint.model_type!r} is not one that "
        "can be converted.",
        OWN_EXPORT,
    )
