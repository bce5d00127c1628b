"""Find the columns that a node failed on, since a runtime reports only the node.

A guard over many features counts a row's bad ones. So the row is run again up to the flags that
are counted, and each raised flag is followed back to the inputs.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.errors import OnnxTransformError
from onnxtransform._core.types import Array
from onnxtransform._engine.feeds import Batch, Feeds
from onnxtransform._engine.prepared import Prepared
from onnxtransform._execution.ort.session import OrtSettings, Session
from onnxtransform._graph.category_lookups import BY_ELEMENT
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.rewrites.any_category import accepting_any_category
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.tensors import Shapes
from onnxtransform._model.categories import NULL_MARKERS
from onnxtransform._model.ensembles import node_bytes
from onnxtransform._model.weights import stub_key

_MOST_BYTES = 2**20
"""A larger graph is not loaded a second time, since no plan has room for it."""
_Element = tuple[str, int | None]
"""A tensor and a place in its row, or None for the whole row."""


def columns_behind(node: Node, prepared: Prepared, feeds: Feeds) -> list[Hashable]:
    """Give the columns whose values may reach the node."""
    fed = feeds.batch_shape(feeds.blank_shape, alone=True).at(1)
    reads = [(name, None) for name in node.reads]
    elements = _inputs_behind(reads, prepared.graph, prepared.analysis.shapes(fed))
    tensors, found = {tensor for tensor, _ in elements}, list[Hashable]()
    for binding in (each for each in feeds.bindings if not tensors.isdisjoint(each.fed_inputs)):
        is_matrix = fed.get(binding.input, ())[1:] == (len(binding.columns),)
        whole = not is_matrix or (binding.input, None) in elements or binding.input not in tensors
        found += (
            c for at, c in enumerate(binding.columns) if whole or (binding.input, at) in elements
        )
    return [*dict.fromkeys(found)]


def culprits(guard: Node, prepared: Prepared, feeds: Feeds, row: int) -> list[Hashable]:
    """Give the columns behind the row's bad features, the one with the most extreme value first.

    The list is empty for another kind of guard.
    """
    if (key := (culprits, guard)) not in prepared.shared:
        prepared.shared[key] = _flags_of(guard, prepared.graph)
    if prepared.shared[key] is None or feeds.blank_shape:
        return []
    graph, session = prepared.shared[key]
    try:
        fed = feeds.make(Batch(slice(row, row + 1)))
        (flags,) = session.run({name: fed[name] for name in graph.inputs})
    except OnnxTransformError:
        return []
    shapes = prepared.analysis.shapes({name: np.shape(value) for name, value in fed.items()})
    raised = [(graph.outputs[0], place) for place in np.flatnonzero(flags[0]).tolist()]
    elements, found = _inputs_behind(raised, graph, shapes), dict[Hashable, float]()
    for binding in (each for each in feeds.bindings if each.input in graph.inputs):
        values = np.ravel(fed[binding.input][0])
        if len(values) != len(binding.columns):
            return []
        for place, column in enumerate(binding.columns):
            if not elements.isdisjoint([(binding.input, place), (binding.input, None)]):
                found[column] = _extremeness(values[place])
    return sorted(found, key=lambda column: -found[column])


def _flags_of(guard: Node, graph: Graph) -> tuple[Graph, Session] | None:
    node = graph.producers.get(guard.input(1))
    while node and node.op == "Cast":
        node = graph.producers.get(node.input(0))
    if not node or node.op != "ReduceSum":
        return None
    part = accepting_any_category(select_outputs(graph, node.inputs[:1], ()))
    is_large = sum(node_bytes(each.proto) for each in part.nodes) > _MOST_BYTES
    weights = filter(None, map(stub_key, part.initializers.values()))
    if is_large or sum(graph.model.weights[key].nbytes for key in weights) > _MOST_BYTES:
        return None
    return part, Session(part, OrtSettings(), {"intra_op_num_threads": 1})


def _inputs_behind(elements: Sequence[_Element], graph: Graph, shapes: Shapes) -> set[_Element]:
    pending, seen = [*elements], {*elements}
    while pending:
        tensor, place = pending.pop()
        if (node := graph.producers.get(tensor)) and not node.traits.reads_only_shape:
            pending += (new := set(_sources(node, place, graph, shapes)) - seen)
            seen |= new
    return seen


def _sources(node: Node, place: int | None, graph: Graph, shapes: Shapes) -> Iterator[_Element]:
    """Where a node may mix the elements of a row, each of them comes from all that it reads."""
    sizes = [shapes[name].shape if name else None for name in node.inputs]
    is_flat = all(each is not None and len(each) <= 2 and all(each) for each in sizes)
    widths = [each[-1] if each else 1 for each in sizes]
    along_row = node.op == "ArrayFeatureExtractor" or node.attribute("axis") in (1, -1)
    picks = node.op in ("ArrayFeatureExtractor", "Gather") and node.input(1) in graph.initializers
    if is_flat and along_row and picks:
        places: Array = graph.model.read(graph.initializers[node.input(1)]).ravel() % widths[0]
        chosen = places if place is None else places[place : place + 1]
        yield from ((node.input(0), each) for each in chosen.tolist())
    elif is_flat and place is not None and node.op == "Concat" and along_row:
        starts = np.cumsum([0, *widths])
        part = int(np.searchsorted(starts, place, "right")) - 1
        yield node.inputs[part], place - int(starts[part])
    elif is_flat and place is not None and node.op in BY_ELEMENT:
        yield from ((name, place % width) for name, width in zip(node.inputs, widths, strict=True))
    else:
        yield from ((name, None) for name in node.reads)


def _extremeness(value: Any) -> float:
    """A null is the most extreme, then an infinity, a zero, and the size furthest from 1."""
    if value in NULL_MARKERS or value != value or value == np.iinfo(np.int64).min:
        return math.inf
    if isinstance(value, str):
        return 0
    size = abs(float(value))
    return 3000 if math.isinf(size) else abs(math.log(size)) if size else 2000
