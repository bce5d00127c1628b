"""Refuse a malformed tree ensemble on every backend. ONNX Runtime would follow a cycle forever."""

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.errors import ModelError, counted
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.classifiers import target_count
from onnxtransform._model.ensembles import OPERATORS, malformed, read_ensemble


def check_ensembles(analysis: Analysis, batch: BatchShape) -> None:
    graph = analysis.graph
    for node in (node for node in graph.all_nodes() if node.op in OPERATORS):
        ensemble = read_ensemble(node.proto, graph.model)
        if ensemble.targets > target_count(node) > 0:
            raise malformed(node.proto, f"target {ensemble.targets - 1} is out of range")
        if graph.producers.get(node.writes[0]) is not node or not node.input(0):
            continue
        axes = analysis.sizes(batch)[node.inputs[0]].axes
        if (
            axes
            and axes[-1] is not None
            and (last := max(ensemble.features, default=-1)) >= axes[-1]
        ):
            raise ModelError(
                f"The model's {node} tests feature {last}, which is out of range: its input has "
                f"{counted(axes[-1], 'column')}.",
                "feed all the columns that it was trained on, or export the model again.",
            )
