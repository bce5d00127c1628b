"""Tell from a classifier's graph which tensors are its label and scores, and what they mean."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import fix
from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import Prepared
from onnxtransform._estimators.predictor import holds_labels, holds_scores, sole_output
from onnxtransform._graph.classifiers import score_kind
from onnxtransform._graph.decoder_signature import has_cache
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.labels import classes_by_sign, label_rule
from onnxtransform._model.metadata import Metadata, read_metadata

_NAME_THEM = (
    "name them with " + fix(label=...) + ", and " + fix(proba=...) + " or " + fix(logits=...) + "."
)


def choose_outputs(graph: Graph, label: Any, proba: Any, logits: Any) -> dict[str, Any]:
    """Map each role in use to its tensor. The graph settles those that the user did not name."""
    if proba is not None and logits is not None:
        raise SchemaError("Both proba and logits are given.", "keep one of the two.")
    given = {"label": label, "proba": proba, "logits": logits}
    outputs = {role: tensor for role, tensor in given.items() if tensor is not None}
    if outputs.keys() - {"label"}:
        return outputs
    if not outputs and (recorded := _recorded_outputs(graph)):
        return recorded
    if not outputs and has_cache(graph):
        raise SchemaError(
            "The model is a language model, which has no classes of its own.",
            "name them with " + fix(candidates=...) + ", and ask for one in a Prompt.",
        )
    label = label or sole_output(graph, holds_labels, "its label", _NAME_THEM)
    try:
        scores = sole_output(graph, holds_scores, "its scores", _NAME_THEM)
    except SchemaError:
        if not outputs:
            raise
        scores = None
    if scores is None or scores == label:
        if label is None:
            raise SchemaError("The model has no output of labels or scores.", _NAME_THEM)
        return {"label": label}
    # Beside a label, skl2onnx also calls margins 'probabilities'. fit tells them apart.
    kind = score_kind(graph, scores)
    if label and (kind != "logits" or "prob" in scores.lower()):
        kind = "proba"
    if kind is None and read_metadata(graph.model.proto):
        raise SchemaError(
            f"The model is an export of a step that is no classifier, so output {scores!r} holds "
            "no scores of classes.",
            "use OnnxTransformer or OnnxRegressor. A clusterer gives its distances, and its label "
            "is the position of the least one.",
        )
    if kind is None:
        raise SchemaError(
            f"Output {scores!r} may hold probabilities or logits.",
            "pass " + fix(proba=scores) + " or " + fix(logits=scores) + ".",
        )
    return {**({"label": label} if label else {}), kind: scores}


def _recorded_outputs(graph: Graph) -> dict[str, str] | None:
    """For an export, read the label's position, which is quicker than reading its text."""
    recorded = read_metadata(graph.model.proto)
    if not recorded or (label := recorded.class_positions or "") not in graph.producers:
        return None
    return {"label": label, "proba": graph.outputs[-1]}


def are_margins(graph: Graph, outputs: Mapping[str, Any]) -> bool:
    """Whether the way in which the label follows from the scores shows them to be margins."""
    label, scores = (
        str(getattr(each, "tensor", each)) for each in map(outputs.get, ("label", "proba"))
    )
    if label not in graph.producers or scores not in graph.producers:
        return False
    least_wins = label_rule(graph, label, scores).least_wins
    return least_wins or bool(classes_by_sign(graph, label, scores))


def recorded_metadata(prepared: Prepared, requests: Mapping[str, Output]) -> Metadata:
    """Give what ``to_onnx`` recorded, unless other tensors than its outputs are in use."""
    if Metadata not in prepared.shared:
        found = prepared.metadata or Metadata()
        own = {found.class_positions, *(v.name for v in prepared.graph.model.proto.graph.output)}
        in_use = all(output.tensor in own for output in requests.values())
        prepared.shared[Metadata] = found if in_use else Metadata()
    return prepared.shared[Metadata]  # type: ignore[no-any-return]
