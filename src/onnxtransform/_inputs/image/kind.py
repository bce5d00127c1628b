"""The kind of input that ``Image`` stands for."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._engine.binding import Binding
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.image.binding import ImageBinding
from onnxtransform._inputs.image.fitting import fit_image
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
            if (file := _preprocessor(context.bundle)) or context.by_name:
                source = with_configured_options(source, file, kind, context.read)
            bindings.append(fit_image(name, kind, source, context.columns(name, source.column)))
        return bindings

    def is_taken_by(self, graph: Graph, bundle: Bundle) -> bool:
        return super().is_taken_by(graph, bundle) or bool(_preprocessor(bundle))

    def read_ahead(self, bundle: Bundle, sources: list[Image], by_name: bool) -> None:
        _preprocessor(bundle)


def _preprocessor(bundle: Bundle) -> dict[str, Any]:
    """The result is empty if the model has no image configuration."""
    return bundle.reading("image", lambda: read_preprocessor(bundle.folders(IMAGE_FILES)) or {})


KIND = _ImageKind()
