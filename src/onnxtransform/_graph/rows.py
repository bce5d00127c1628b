"""What a graph's structure says about its rows: whether they mix, and what fixes their shapes."""

from collections.abc import Iterable

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.bodies import Body, bodies
from onnxtransform._graph.node import Node
from onnxtransform._graph.origins import origin
from onnxtransform._graph.tensors import BatchSizes
from onnxtransform._model import protos

_SOFTMAX_ALONG_ONE_AXIS = 13


def shaped_by_values(analysis: Analysis, unsized_inputs: Iterable[str]) -> set[str]:
    """The tensors whose shapes may differ even when all other inputs keep theirs."""
    data, loose = analysis.data_dependent, set(unsized_inputs)
    for node in analysis.graph.nodes:
        traits = node.traits
        inherits = not traits.fixed_width and not loose.isdisjoint(node.reads)
        sized = traits.sized_by and not data.isdisjoint(map(node.input, traits.sized_by))
        inside = node.bodies and (
            any(each.traits.sized_by for each in node.nested()) or _may_stop_early(node)
        )
        if inherits or sized or inside:
            loose.update(node.writes)
    return loose


def _may_stop_early(node: Node) -> bool:
    """Whether it is a Loop whose body computes its own condition."""
    body = node.attribute("body") if node.op == "Loop" else None
    if not body or not body.output:
        return False
    producers, name = protos.producers(body.node), body.output[0].name
    while name in producers and producers[name].op_type == "Identity":
        name = producers.pop(name).input[0]
    return name in producers and producers[name].op_type != "Constant"


def _takes_batch_statistics(node: Node) -> bool:
    """Before opset 14, a BatchNormalization trains if it has further outputs."""
    return node.op == "BatchNormalization" and bool(
        node.attribute("training_mode") or node.writes[1:]
    )


def find_degenerate_normalization(analysis: Analysis, batch: BatchShape) -> Node | None:
    """A BatchNormalization in training mode that gives only its bias for a row that runs alone."""
    for node in filter(_takes_batch_statistics, analysis.graph.nodes):
        axes = analysis.sizes(batch)[node.inputs[0]].axes
        if node.inputs[0] in analysis.data_dependent and set((axes or ())[2:]) <= {1}:
            return node
    return None


def find_row_mixer(
    analysis: Analysis, batch: BatchShape, scales_apart: bool = False
) -> Node | None:
    """A node through which one row may change another's result, if there is one.

    With ``scales_apart``, dynamic quantization takes a scale for each row.
    """
    data, graph = analysis.data_dependent, analysis.graph
    nodes = [node for node in graph.nodes if not data.isdisjoint(node.reads)]
    for outer in nodes:
        for node in (outer, *outer.nested()) if outer.bodies else (outer,):
            if _takes_batch_statistics(node) or (
                node.traits.one_scale_per_batch and not scales_apart
            ):
                return node
    if dealer := next((node for node in nodes if _deals_out_a_selection(node, analysis)), None):
        return dealer
    suspects = [node for node in nodes if _combines_elements(node) and node.inputs[0] in data]
    branches = [node for node in nodes if node.op == "If"]
    if batch.fixed_rows or not (suspects or branches):
        return None
    whole = Body(graph, analysis.sizes(batch), set(analysis.constants))
    candidates = [(node, whole) for node in suspects]
    for body in (body for node in branches for body in bodies(node, whole, analysis)):
        varying = (node for node in body.graph.nodes if not body.constants.issuperset(node.reads))
        # A tensor whose value is known here was computed from shapes alone.
        candidates += [
            (n, body)
            for n in varying
            if _combines_elements(n) and body.sizes[n.inputs[0]].value is None
        ]
    return next((n for n, body in candidates if _works_along_rows(n, body.sizes, analysis)), None)


def _deals_out_a_selection(node: Node, analysis: Analysis) -> bool:
    """Whether it is ``x[mask].view(rows, -1)``, which takes all rows to select equally many.

    BART's classifier finds its last separator so, and a text may hold further ones.
    """
    if node.op != "Reshape" or node.input(1) in analysis.constants:
        return False
    selection = origin(analysis.graph, node.input(0))
    if selection is None or selection.op != "GatherND":
        return False
    places = origin(analysis.graph, selection.input(1))
    return bool(places and places.op == "NonZero" and places.input(0) in analysis.data_dependent)


def _combines_elements(node: Node) -> bool:
    traits = node.traits
    listed = traits.reduces or traits.default_axis is not None
    return bool(node.input(0)) and (listed or node.op == "MeanVarianceNormalization")


def _works_along_rows(node: Node, sizes: BatchSizes, analysis: Analysis) -> bool:
    """What could not be inferred is no evidence of safety, and so counts as working along them."""
    axes = _combined_axes(node, sizes, analysis.graph.opset)
    rows, shape = sizes.row_axes(node.inputs[0]), sizes[node.inputs[0]].axes
    if rows is None or shape is None:
        return axes != []
    if axes is None:
        return bool(rows)
    return any(axis in rows or axis + len(shape) in rows for axis in axes)


def _combined_axes(node: Node, sizes: BatchSizes, opset: int) -> list[int] | None:
    """The axes along which the node combines elements. None stands for any or all of them."""
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and opset < _SOFTMAX_ALONG_ONE_AXIS:
        first, rank = node.attribute("axis", 1), len(sizes[node.inputs[0]].axes or ())
        return list(range(first, 0 if first < 0 else max(rank, first + 1)))
    if node.traits.default_axis is not None:
        return [node.attribute("axis", node.traits.default_axis)]
    if node.op == "MeanVarianceNormalization":
        return list(node.attribute("axes", [0, 2, 3]))
    axes = node.attribute("axes")
    if node.input(1):
        if (given := sizes[node.inputs[1]].value) is None:
            return None
        axes = given.ravel().tolist()
    return list(axes) if axes else [] if node.attribute("noop_with_empty_axes") else None
