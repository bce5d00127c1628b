"""Make a binary tree ensemble give its own labels.

If the leaves have weights for both classes, as CatBoost writes them, ONNX Runtime gives the
position of the class in place of its integer label.
"""

from dataclasses import replace

import numpy as np
import onnx

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._model.ensembles import read_ensemble

_OPSET_IF_NONE = 13


def look_up_binary_labels(graph: Graph) -> Graph:
    nodes = [node for node in graph.nodes if _gives_positions(node, graph)]
    if not nodes:
        return graph
    fresh, initializers, replacements = graph.namer(), dict(graph.initializers), {}
    for node in nodes:
        table, positions, label = fresh("classes"), fresh("class_position"), node.outputs[0]
        labels = np.array(node.attribute("classlabels_int64s"), np.int64)
        initializers[table] = onnx.numpy_helper.from_array(labels, table)
        coded = node.copy_proto()
        coded.output[0] = positions
        next(each for each in coded.attribute if each.name == "classlabels_int64s").ints[:] = [0, 1]
        replacements[node] = [Node(coded), Node.make("Gather", [table, positions], [label])]
    opsets = {**graph.opsets, "": graph.opset or _OPSET_IF_NONE}
    return replace(graph.with_nodes(replacements), initializers=initializers, opsets=opsets)


def _gives_positions(node: Node, graph: Graph) -> bool:
    labels = node.attribute("classlabels_int64s", []) if node.op == "TreeEnsembleClassifier" else []
    special = len(labels) == 2 and labels != [0, 1] and bool(node.outputs[0])
    return special and not read_ensemble(node.proto, graph.model).one_voted_target
