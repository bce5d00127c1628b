"""Know a detector of Ultralytics by its export's metadata, or else by the nodes of its head."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.message import COLUMN, spec_call
from onnxtransform._core.types import TensorType, known_sizes, type_from_proto
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._inputs.image.fitting import checked_pair
from onnxtransform._inputs.image.frames import FramedImage
from onnxtransform._inputs.image.options import is_left_out
from onnxtransform._inputs.image.spec import Image
from onnxtransform._source.configs import Keys, unsupported
from onnxtransform._tasks.classify import in_order
from onnxtransform._tasks.objects.decoding import ANCHORS, FINISHED
from onnxtransform._tasks.objects.detector import ASK_FOR_TENSORS, Detector

_METADATA = "the model's metadata"
# Other tools, such as quantizers, add keys of their own, which Ultralytics does not read either.
_CHOICES = Keys(
    only={
        "task": ("detect",),
        "head": ("Detect", "v10Detect", "WorldDetect", "YOLOEDetect"),
        "channels": ("3",),
        "end2end": ("False", "True"),
    }
)
_THRESHOLD, _OVERLAP = 0.25, 0.7
_OWN_MODULE = re.compile(r"/model\.\d+/dfl/")


def is_detector(graph: Graph) -> bool:
    """Such a model has no configuration, so by name only its graph can say what it is for."""
    metadata = _metadata(graph)
    return metadata.get("task") == "detect" if metadata else _has_own_head(graph)


def of_ultralytics(graph: Graph) -> Detector | None:
    if not (metadata := _metadata(graph)) and not _has_own_head(graph):
        return None
    chosen = {key: metadata[key] for key in _CHOICES.only if key in metadata}
    _CHOICES.check(
        chosen | {"task": metadata.get("task")} if metadata else {}, _METADATA, ASK_FOR_TENSORS
    )
    names, arguments = (_literal(metadata, key, dict) for key in ("names", "args"))
    is_finished = metadata.get("end2end") == "True" or bool(arguments and arguments.get("nms"))
    return Detector(
        head=FINISHED if is_finished else ANCHORS,
        tensors=graph.outputs[:1],
        labels=[*map(str, in_order(names))] if names else None,
        threshold=_THRESHOLD,
        overlap=None if is_finished else _OVERLAP,
        evidence=_METADATA if metadata else "the nodes of Ultralytics' head",
        labels_file=_METADATA,
        letterbox=_letterbox(graph, metadata),
    )


def letterboxed(image: Image, letterbox: dict[str, Any]) -> Image:
    """The user may choose the size of the letterbox, and the pixels' scaling."""
    if image.size is False or not all(is_left_out(image, each) for each in ("crop", "resample")):
        raise SchemaError(
            f"{image!r} does not suit this detector, whose pictures are letterboxed.",
            "pass " + spec_call("Image", COLUMN) + ", with a size if the model's is free.",
        )
    size = checked_pair("size", letterbox["size"] if image.size is None else image.size)
    assert size
    stride = letterbox["stride"]
    size = (size[0] + -size[0] % stride, size[1] + -size[1] % stride) if stride else size
    return FramedImage.of(replace(image, size=size), {"rule": "letterbox", "stride": stride})


def _metadata(graph: Graph) -> dict[str, str]:
    found = {each.key: each.value for each in graph.model.proto.metadata_props}
    return found if found.get("author") == "Ultralytics" else {}


def _literal(metadata: Mapping[str, str], key: str, kind: type) -> Any:
    """Ultralytics writes each value as Python prints it."""
    if key not in metadata:
        return None
    try:
        value = ast.literal_eval(metadata[key])
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        value = None
    if not isinstance(value, kind):
        raise unsupported(key, metadata[key], _METADATA, ASK_FOR_TENSORS)
    return value


def _letterbox(graph: Graph, metadata: Mapping[str, str]) -> dict[str, Any]:
    """An input of free size is padded only as far as the model's stride needs."""
    if sides := _fixed_sides(graph):
        return {"size": sides, "stride": 0}
    size, stride = _literal(metadata, "imgsz", list), _literal(metadata, "stride", int)
    if not size or not stride or stride < 0:
        raise ModelError(
            "The detector takes pictures of any size, but its metadata has no imgsz and stride.",
            "export it again with Ultralytics, or " + ASK_FOR_TENSORS,
        )
    return {"size": size, "stride": stride}


def _fixed_sides(graph: Graph) -> tuple[Any, ...] | None:
    name = next((name for name in graph.inputs if name not in graph.stored), None)
    kind = type_from_proto(graph.inputs[name], name) if name else None
    sizes = known_sizes(kind.shape or ()) if isinstance(kind, TensorType) else ()
    return sizes[2:] if len(sizes) == 4 and None not in sizes[2:] else None


def _has_own_head(graph: Graph) -> bool:
    """Converters drop the metadata, and keep the nodes and the names of their modules.

    The nodes show that a column has a centre and a size in pixels, and then the classes' scores.
    The names show that Ultralytics trained the model, which it does on letterboxed RGB from 0 to 1.
    """

    def operands(tensor: str, operator: str) -> tuple[str, ...]:
        node = graph.producers.get(tensor)
        return node.inputs if node and node.op == operator and _on_rows(node) else ()

    def constant(tensor: str) -> Any:
        stored = graph.initializers.get(tensor)
        return None if stored is None else graph.model.read(stored)

    fed = [name for name in graph.inputs if name not in graph.stored]
    if len(fed) != 1 or len(graph.outputs) != 1 or not _fixed_sides(graph):
        return False
    if [node.op for node in graph.consumers.get(fed[0], ())] != ["Conv"]:
        return False  # nodes before the first convolution would scale the pixels themselves
    try:
        boxes, scores = operands(graph.outputs[0], "Concat")
        cells, strides = operands(boxes, "Mul")
        centres, sizes = operands(cells, "Concat")
        total, two = operands(centres, "Div")
        (_,), (far, near) = operands(scores, "Sigmoid"), operands(sizes, "Sub")
    except ValueError:
        return False
    divisor, factors = constant(two), constant(strides)
    return (
        set(operands(total, "Add")) == {near, far}
        and divisor is not None
        and factors is not None
        and bool((divisor == 2).all() and (factors >= 1).all())
        and any(_OWN_MODULE.match(name) for node in graph.upstream([near]) for name in node.outputs)
    )


def _on_rows(node: Node) -> bool:
    return bool(node.attribute("axis", 1) == 1)
