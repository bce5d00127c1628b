"""Find the nodes in which a graph itself computes a result for each distinct value of a column."""

from onnxtransform._execution.steps.segment_graph import SegmentNode
from onnxtransform._graph.graph import Graph


def on_distinct_values(
    first: SegmentNode, operations: list[SegmentNode], graph: Graph
) -> list[SegmentNode]:
    """List the operations from a ``Unique`` to the ``Gather`` that gives each row its result.

    They see only which values a batch has. So if rows may be scored in any batches, a value's
    result does not depend on the others. The list is empty unless nothing else reads their tensors.
    """
    unique = first.node
    if unique is None or unique.op != "Unique" or len(unique.outputs) < 3:
        return []
    if not unique.attribute("sorted", 1) or unique.attribute("axis") is not None:
        return []
    block, inside, places = [first], {unique.outputs[0]}, unique.outputs[2]
    for each in operations[operations.index(first) + 1 :]:
        if (node := each.node) is None or any(n.traits.random for n in (node, *node.nested())):
            continue
        if each.inputs and inside.issuperset(each.inputs):
            block.append(each)
            inside.update(each.outputs)
        elif node.op == "Gather" and node.inputs[0] in inside and node.inputs[1] == places:
            own, hidden = {node, *(part.node for part in block)}, inside | set(unique.writes)
            readers = {reader for name in hidden for reader in graph.consumers.get(name, ())}
            is_closed = readers <= own and hidden.isdisjoint(graph.outputs)
            return [*block, each] if is_closed and node.attribute("axis", 0) == 0 else []
    return []
