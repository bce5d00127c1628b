"""Tell which axes of an output have one size for all rows, whichever rows ``fit`` saw."""

import functools

import onnx

from onnxtransform._core.types import Shape, TensorType
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.prepared import Prepared, Result
from onnxtransform._graph.rows import shaped_by_values
from onnxtransform._graph.tensors import Shapes

# These lengths are tried on ragged inputs. They lie far apart, so a capped or rounded size shows.
_LENGTHS = (3, 64, 997)


class FixedSizes:
    def __init__(self, prepared: Prepared, feeds: Feeds) -> None:
        self._analysis, self._feeds = prepared.analysis, feeds
        sized = {each.name for each in feeds.batch_shape(feeds.blank_shape, False).inputs}
        unsized = [b.input for b in feeds.bindings if b.columns and b.input not in sized]
        self._shaped_by_values = shaped_by_values(self._analysis, unsized)

    def _tensor(self, result: Result) -> str:
        return self._analysis.graph.outputs[result.index]

    def depend_on_values(self, result: Result) -> bool:
        return self._tensor(result) in self._shaped_by_values

    def fixed(self, result: Result, observed: tuple[int, ...]) -> Shape:
        """Give the ``observed`` shape, with None for each size that other rows may change."""
        if not self._feeds.free and not self.depend_on_values(result):
            return observed
        shapes = [sizes[self._tensor(result)].shape for sizes in self._inferred]
        known = [shape for shape in shapes if shape is not None and len(shape) == len(observed)]
        if len(known) > 1:
            alike = [len(set(sizes)) == 1 for sizes in zip(*known, strict=True)]
        else:
            tensor = self._analysis.types.get(self._tensor(result), onnx.TypeProto()).tensor_type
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
    def _inferred(self) -> list[Shapes]:
        feeds = self._feeds
        shapes = [
            tuple(n if i in feeds.free else size for i, size in enumerate(feeds.blank_shape))
            for n in _LENGTHS
        ]
        return [
            self._analysis.shapes(feeds.batch_shape(s, False).at(feeds.fixed_rows or 1))
            for s in shapes
        ]
