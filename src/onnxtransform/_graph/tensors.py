"""What the analysis knows about each tensor, for given input shapes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import Array, Shape
from onnxtransform._model.weights import element_bits

_STRING_BYTES = 96  # a std::string, a Python object, and a few words of text


@dataclass(frozen=True, eq=False, slots=True)
class TensorInfo:
    """Tensors that are alike share one of these, so it is compared by identity."""

    element_type: int
    """0 if it is unknown, or if the value is no tensor."""
    axes: Shape | None
    """The sizes, or None for an unknown rank. A size that cannot be inferred is None too."""
    nbytes: int
    """The size in bytes, which is an estimate unless the whole shape is known."""
    value: Array | None = None
    """Known for the small tensors from which models compute shapes."""
    other_type: onnx.TypeProto | None = None
    """The type of a sequence, a map or an optional."""
    shape: tuple[int, ...] | None = field(init=False)
    """The axes, if the size of each is known."""

    def __post_init__(self) -> None:
        known = self.element_type and self.axes is not None and None not in self.axes
        object.__setattr__(self, "shape", self.axes if known else None)

    def type_proto(self) -> onnx.TypeProto:
        if self.other_type is not None:
            return self.other_type
        if not self.element_type:
            return onnx.TypeProto()
        return onnx.helper.make_tensor_type_proto(self.element_type, self.axes)


def bytes_of(element_type: int, shape: Iterable[int]) -> int:
    if element_type == onnx.TensorProto.STRING:
        return math.prod(shape) * _STRING_BYTES
    return (math.prod(shape) * (element_bits(element_type) if element_type else 32) + 7) // 8


class Shapes:
    """A ``TensorInfo`` for every tensor of a graph."""

    def __init__(self, places: Mapping[str, int], infos: Sequence[TensorInfo]) -> None:
        self._places, self._infos = places, infos

    def __getitem__(self, name: str) -> TensorInfo:
        return self._infos[self._places[name]]


class BatchSizes:
    """How each tensor grows with the number of rows, found by inferring two sizes of batch."""

    # One row would mislead, since Squeeze and broadcasting treat a size of 1 differently.
    ROWS = (2, 4)

    def __init__(self, small: Shapes, large: Shapes) -> None:
        """For a model whose batch size is fixed, ``small`` and ``large`` are the same."""
        self.small, self.large = small, large

    def __getitem__(self, name: str) -> TensorInfo:
        """The tensor in the smaller batch."""
        return self.small[name]

    def bytes(self, name: str) -> tuple[float, float]:
        """The two parts of the tensor's size: that in any batch, and that for each row."""
        small = self.small[name].nbytes
        per_row = max(self.large[name].nbytes - small, 0) / 2
        return max(small - 2 * per_row, 0), per_row

    def total(self, *names: str) -> Amount:
        """The bytes of these tensors together."""
        return Amount(*map(sum, zip(*map(self.bytes, names), strict=True)))

    def exact(self, names: Iterable[str]) -> bool:
        return all(self.small[name].shape is not None for name in names)

    def row_axes(self, name: str) -> list[int] | None:
        """The axes of a tensor that may run over the rows, or None if its rank is unknown.

        An axis of unknown size is among them, unless another axis is known to carry the rows.
        """
        small, large = self.small[name].axes, self.large[name].axes
        if small is None or large is None or len(small) != len(large):
            return None
        pairs = list(enumerate(zip(small, large, strict=True)))
        growing = [axis for axis, (a, b) in pairs if a != b and None not in (a, b)]
        return growing or [axis for axis, sizes in pairs if None in sizes]
