"""Keep the logits of all tokens out of memory, where the native layers do not do the pooling."""

from collections.abc import Collection

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.rewrites.fewer_logits import with_fewer_logits


def for_fewer_logits(
    analysis: Analysis, shape: BatchShape, native: Collection[str], streamed: bool
) -> Analysis:
    """``native`` names the tensors that the layers give. Give the analysis of the graph to run."""
    graph = analysis.graph
    if not graph.known.pooled:
        return analysis
    wanted = set(graph.outputs)
    for node in reversed(graph.nodes):
        if any(name in wanted and name not in native for name in node.writes):
            wanted.update(node.reads)
    if not (pooled := [n for n in graph.known.pooled if n in wanted and n not in native]):
        return analysis

    shapes = analysis.typical_shapes(shape)
    return analysis.of(with_fewer_logits(graph, pooled, shapes, analysis.constants, streamed))
