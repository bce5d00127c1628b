"""Tell which axes of an output have one size for all rows, whichever rows ``fit`` saw."""

import functools

import onnx

from onnxtransform._core.bindings import Binding
from onnxtransform._core.types import Shape, TensorType
from onnxtransform._model.row_analysis import shaped_by_values
from onnxtransform._model.shapes import ShapeInference, Size, declared_and_inferred_types
from onnxtransform._scoring.feeds import Feeds
from onnxtransform._scoring.prepared import Prepared, Result

# Lengths to try on ragged inputs: far apart, so that a size which is capped or rounded shows too.
_LENGTHS = (3, 64, 997)


class FixedSizes:
    def __init__(self, prepared: Prepared, bindings: list[Binding], feeds: Feeds) -> None:
        self._proto, self._feeds = prepared.model.proto, feeds
        unsized = [
            b.input
            for b in bindings
            if b.kind == "value" or (b.kind == "map" and not prepared.slot(b).vocabulary)
        ]
        self._loose = shaped_by_values(self._proto.graph, unsized)

    def _tensor(self, result: Result) -> str:
        return str(self._proto.graph.output[result.index].name)

    def depend_on_values(self, result: Result) -> bool:
        return self._tensor(result) in self._loose

    def fixed(self, result: Result, observed: tuple[int, ...]) -> Shape:
        """``observed`` with None for each size that other rows may change."""
        if not self._feeds.free and not self.depend_on_values(result):
            return observed
        shapes = [sizes[self._tensor(result)].shape for sizes in self._inferred]
        known = [shape for shape in shapes if shape is not None and len(shape) == len(observed)]
        if len(known) > 1:
            alike = [len(set(sizes)) == 1 for sizes in zip(*known, strict=True)]
        else:
            tensor = self._symbolic.get(self._tensor(result), onnx.TypeProto()).tensor_type
            inferred = tuple(dimension.dim_value for dimension in tensor.shape.dim)
            declared = result.declared.shape if isinstance(result.declared, TensorType) else None
            claims = [each for each in (inferred, declared) if each and len(each) == len(observed)]
            alike = [
                size > 0 and size in said for size, *said in zip(observed, *claims, strict=True)
            ]
        return tuple(
            size if is_fixed else None for size, is_fixed in zip(observed, alike, strict=True)
        )

    @functools.cached_property
    def _symbolic(self) -> dict[str, onnx.TypeProto]:
        return declared_and_inferred_types(self._proto)

    @functools.cached_property
    def _inferred(self) -> list[dict[str, Size]]:
        feeds, inference = self._feeds, ShapeInference(self._proto)
        shapes = [
            tuple(n if i in feeds.free else size for i, size in enumerate(feeds.blank_shape))
            for n in _LENGTHS
        ]
        return [
            inference.sizes(feeds.batch_shape(s, False).at(feeds.fixed_rows or 1)) for s in shapes
        ]
