"""The entry of the child process, which imports torch only once it watches its parent."""

from importlib.metadata import version
from typing import Any

from onnxtransform._source.conversion.child import Order, Report, serve

_LIBRARIES = ("onnxtransform", "torch", "transformers", "onnxscript")


def _convert(order: Order, report: Report) -> dict[str, Any]:
    report("loading")
    from onnxtransform._converter.converting import convert_folder

    differences = convert_folder(order.source, order.destination, order.weights, report)
    return {"versions": {name: version(name) for name in _LIBRARIES}, "differences": differences}


if __name__ == "__main__":
    serve(_convert)
