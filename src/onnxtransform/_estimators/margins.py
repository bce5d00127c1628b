"""The margins of a classifier that has probabilities too.

They come from a plan of their own, which is made on first use. So the other methods never compute
or copy them.
"""

import contextlib
from dataclasses import replace
from typing import Any

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.errors import ModelError
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import FLOAT64, Array, TensorType
from onnxtransform._engine.output import Output
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._model.metadata import Metadata, read_metadata
from onnxtransform._scorer.companions import companion
from onnxtransform._source.bundle import MAIN
from onnxtransform._tables import to_matrix
from onnxtransform._tasks.task import ReadyTask

_NAME = "margins"


def has_margins(classifier: Any) -> bool:
    """Ensembles choose a method before they fit, so until then the model has to tell.

    An older pickle has None for its tensor. A calibrator in it was fitted on probabilities, and
    would be handed margins as soon as the method existed.
    """
    if "_margins_" in vars(classifier) or classifier._is_fitted():
        return vars(classifier).get("_margins_") is not None
    given = classifier.label, classifier.proba, classifier.logits
    if all(each is None for each in given):
        with contextlib.suppress(ModelError):
            if model := classifier._model_at_hand():
                return (read_metadata(model.proto) or Metadata()).margins is not None
    return False


def margins_of(classifier: Any, X: Any) -> Array:
    """Give the margins in the source's shape, for ``classes_`` in their order."""
    ready = companion(classifier, _NAME, classifier._margins_, lambda own: _start(classifier, own))
    few = classifier._few_rows(X, ready=ready)
    margins = few[-1] if few else to_matrix(classifier._score(X, ready=ready)[2][-1])
    order = [] if classifier._several_ else [*classifier._order_]
    if margins.shape[1] == 1:
        return -margins[:, 0] if order == [1, 0] else margins[:, 0]
    return margins if order == sorted(order) else margins[:, order]


def _start(classifier: Any, runtime: Runtime) -> ReadyTask:
    """The probabilities stay an output, since the nodes that refuse a row lead only to those."""
    schema, task, tensor = classifier._schema, classifier._task, classifier._margins_
    graph = Graph.of(classifier._engine().prepared.graph.model)
    schema = replace(schema, requests={**schema.requests, _NAME: Output(tensor)})
    prepared = task.prepare(graph, schema, runtime.settings)
    axes = prepared.analysis.sizes(BatchShape.from_plain(schema.sample[0]))[tensor].axes
    count = len(classifier.classes_)
    width = (axes and axes[-1]) or (1 if count == 2 and not classifier._several_ else count)
    column = OutputColumn(_NAME, TensorType(FLOAT64, (width,)), 0)
    schema = replace(schema, outputs=[*schema.outputs, column])
    return task.start(prepared, schema, {MAIN: graph}, runtime)  # type: ignore[no-any-return]
