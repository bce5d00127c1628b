"""The kind of input that ``Image`` stands for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnxtransform._core.spec import Spec
from onnxtransform._core.types import Shape, TensorType, known_sizes
from onnxtransform._engine.binding import Binding
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.image.binding import PIXEL_MASK, ImageBinding
from onnxtransform._inputs.image.fitting import fit_image
from onnxtransform._inputs.image.frames import FramedImage
from onnxtransform._inputs.image.options import with_configured_options
from onnxtransform._inputs.image.processors import IMAGE_FILES, read_preprocessor
from onnxtransform._inputs.image.spec import Image
from onnxtransform._inputs.kind import Context, Kind
from onnxtransform._source.bundle import Bundle


class _ImageKind(Kind):
    sources = (Image,)
    bindings = (ImageBinding,)
    usual_input, cells = "pixel_values", "image files"

    def bind(self, sources: Mapping[str, Image], context: Context) -> list[Binding]:
        bindings: list[Binding] = []
        for name, source in sources.items():
            kind = context.prepared.input_types[name]
            file, is_settled = preprocessor_of(context.bundle), isinstance(source, FramedImage)
            if (file or context.by_name) and not is_settled:
                source = with_configured_options(source, file, kind, context.read)
            binding = fit_image(name, kind, source, context.columns(name, source.column))
            if name == self.usual_input and (sides := _unfed_mask(context)):
                binding = replace(binding, options={**binding.options, "mask": sides})
            bindings.append(binding)
        return bindings

    def spread(self, source: Image, context: Context) -> dict[str, Spec] | None:
        takes_mask = context.prepared.input_types.keys() == {self.usual_input, PIXEL_MASK}
        return {self.usual_input: source} if takes_mask else None

    def is_taken_by(self, graph: Graph, bundle: Bundle) -> bool:
        return super().is_taken_by(graph, bundle) or bool(preprocessor_of(bundle))

    def read_ahead(self, bundle: Bundle, sources: list[Image], by_name: bool) -> None:
        preprocessor_of(bundle)


def _unfed_mask(context: Context) -> Shape | None:
    """Give the declared height and width of a ``pixel_mask`` that no column feeds."""
    kind = context.prepared.input_types.get(PIXEL_MASK)
    if PIXEL_MASK in (*context.sources, *context.table.names) or not isinstance(kind, TensorType):
        return None
    return known_sizes(kind.shape)[1:] if kind.shape and len(kind.shape) == 3 else None


def preprocessor_of(bundle: Bundle) -> dict[str, Any]:
    """The result is empty if the model has no image configuration."""
    return bundle.reading("image", lambda: read_preprocessor(bundle.folders(IMAGE_FILES)) or {})


KIND = _ImageKind()
