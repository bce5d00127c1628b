"""Columns to ONNX values (feeders), and ONNX values back to columns (collectors)."""

from onnxtransform._casters.feeders.feeder import Feeder, Slot
from onnxtransform._casters.feeders.image import ImageFeeder
from onnxtransform._casters.feeders.maps import MapFeeder
from onnxtransform._casters.feeders.ragged import RaggedFeeder
from onnxtransform._casters.feeders.tensor import TensorFeeder
from onnxtransform._casters.feeders.text import TextFeeder
from onnxtransform._casters.feeders.values import ConstantFeeder, OptionalFeeder, ValueFeeder
from onnxtransform._core.columns import Piece
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import OptionalType

__all__ = ["Feeder", "Slot", "make_feeder"]

_FEEDERS: dict[str, type[Feeder]] = {
    "tensor": TensorFeeder,
    "ragged": RaggedFeeder,
    "text": TextFeeder,
    "image": ImageFeeder,
    "value": ValueFeeder,
    "map": MapFeeder,
    "constant": ConstantFeeder,
}


def make_feeder(slot: Slot, pieces: list[Piece], notices: Notices) -> Feeder:
    feeder = _FEEDERS[slot.binding.kind](slot, pieces, notices)
    if isinstance(slot.type, OptionalType) and slot.binding.kind in ("tensor", "ragged"):
        return OptionalFeeder(feeder, pieces)
    return feeder
