"""The entry of the child process, which imports torch only once it watches its parent."""

from onnxtransform._source.conversion.child import Order, Report, serve


def _convert(order: Order, report: Report) -> dict[str, float]:
    from onnxtransform._converter.converting import convert_folder

    return convert_folder(order.source, order.destination, order.weights, report)


if __name__ == "__main__":
    serve(_convert)
