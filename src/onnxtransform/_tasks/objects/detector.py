"""What a detector's files say about its tensors, and how transformers' detectors say it."""

from typing import Any, NamedTuple

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._core.message import Message, Parameter
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.image.kind import preprocessor_of
from onnxtransform._inputs.image.processors import IMAGE_FILES, PREPROCESSOR, family_of
from onnxtransform._source import configs
from onnxtransform._source.bundle import Bundle
from onnxtransform._tasks.classify import class_names

ASK_FOR_TENSORS = Message(
    "name the model's tensors in " + Parameter("outputs") + ", and read the boxes yourself."
)
ARCHITECTURE = "ForObjectDetection"
# In transformers, it is the image processor that reads a detector's outputs.
HEADS = {
    "Detr": "softmax",
    "Yolos": "softmax",
    "ConditionalDetr": "sigmoid",
    "DeformableDetr": "sigmoid",
    "RTDetr": "sigmoid per query",
}
_TENSORS = "logits", "pred_boxes"
_THRESHOLD = 0.5


class Detector(NamedTuple):
    head: str
    """This names the form of its tensors, as in ``decoding``."""
    tensors: tuple[str, ...]
    labels: list[str] | None
    threshold: float
    overlap: float | None
    evidence: str
    """This says where the head is known from, for ``plan_``."""
    labels_file: str
    letterbox: dict[str, Any] | None = None
    """The ``size`` and the ``stride`` of its letterbox, if it has one."""


def configured_labels(bundle: Bundle) -> list[str] | None:
    """Give the classes in ``config.json``, if that says that the model is a detector."""

    def read() -> list[str] | None:
        network = configs.read_model_config(bundle.folders(IMAGE_FILES))
        is_detector = str((network.get("architectures") or [""])[0]).endswith(ARCHITECTURE)
        return [*map(str, class_names(network))] if is_detector else None

    return bundle.reading("detector", read)


def of_transformers(bundle: Bundle, graph: Graph) -> Detector | None:
    if (labels := configured_labels(bundle)) is None:
        return None
    if not (processor := preprocessor_of(bundle)):
        raise ModelError(
            f"The detector has no {PREPROCESSOR}, whose class says how its boxes are read.",
            "put that file beside it, or " + ASK_FOR_TENSORS,
        )
    kind = processor["image_processor_type"]
    if (head := HEADS.get(family_of(processor))) is None:
        raise configs.unsupported("image_processor_type", kind, PREPROCESSOR, ASK_FOR_TENSORS)
    if not set(_TENSORS) <= set(graph.outputs):
        raise ModelError(
            f"The detector has the outputs {listing(graph.outputs)}, and not {listing(_TENSORS)}.",
            ASK_FOR_TENSORS,
        )
    evidence = f"{kind} in {PREPROCESSOR}"
    return Detector(head, _TENSORS, labels, _THRESHOLD, None, evidence, configs.MODEL_CONFIG)
