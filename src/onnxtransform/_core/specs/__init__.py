"""What users write in ``inputs`` and ``outputs`` when a name is not enough."""

from onnxtransform._core.specs.columns import Constant, Input
from onnxtransform._core.specs.image import Image
from onnxtransform._core.specs.output import Output
from onnxtransform._core.specs.text import Text

__all__ = ["Constant", "Image", "Input", "Output", "Text"]
