"""Have ONNX Runtime compute, once, the features that each category of a column gives."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnxtransform._core.feed_forms import Vocabulary
from onnxtransform._core.types import Array
from onnxtransform._execution.ort.session import OrtSettings, Session
from onnxtransform._execution.trees.blanks import vocabulary_for
from onnxtransform._execution.trees.elements import LOOKED_UP, LOOKUPS, MOST_KEYS, Origin, Tracer
from onnxtransform._execution.trees.features import Category
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.lookups import key_count
from onnxtransform._graph.node import Node
from onnxtransform._graph.rewrites.any_category import accepting_any_category

# The table is computed as a dense matrix, a piece at a time, and only its nonzero cells are kept.
# Beyond these sizes that would take too long, or too much memory, for a step of fit.
_PIECE_CELLS, _MOST_CELLS, _MOST_NONZERO = 2**17, 2**29, 2**17
# A graph's own table with a row for each category may have more cells, which are then counted.
_MOST_GATHERED, _BUILDING_CELL_BYTES = 2**19, 160
# While a table is computed, each key is in a session, in a vocabulary, and in each rule's trace.
_BUILDING_KEY_BYTES, _BUILDING_FACTOR = 600, 14
_Key = tuple[int, int]
"""An origin, and a column of it."""


def building_bytes(graph: Graph) -> int:
    """The most that the rules take to compute the tables of a graph."""
    counts = ((node, key_count(node)) for node in graph.nodes if node.op in LOOKUPS)
    return _BUILDING_CELL_BYTES * _gathered_cells(graph) + sum(
        _BUILDING_KEY_BYTES * count + _BUILDING_FACTOR * node.proto.ByteSize()
        for node, count in counts
        if 0 < count <= MOST_KEYS
    )


def _gathered_cells(graph: Graph) -> int:
    """Count the cells of the large tables from which the graph gathers by a category's code."""
    cells = sum(
        math.prod(table.dims)
        for node in graph.nodes
        if node.op == "Gather" and (table := graph.initializers.get(node.input(0))) is not None
        if (lookup := graph.producers.get(node.input(1))) and lookup.op in LOOKUPS
    )
    return cells if _MOST_NONZERO / 2 < cells <= _MOST_GATHERED else 0


class CategoryTable:
    """The category tables for the tensor ``name``, whose row has these traced elements."""

    def __init__(self, name: str, elements: Array, tracer: Tracer, graph: Graph) -> None:
        self._name, self._elements, self._tracer, self._graph = name, elements, tracer, graph
        self._between, pending = {name}, [name]
        """The tensors from the origins up to this one."""
        while pending:
            node = tracer.traced.get(pending.pop())
            pending += (new := set(node.reads if node else ()) - self._between)
            self._between |= new
        traced = self._between & tracer.traced.keys()
        self._nodes = [node for node in graph.nodes if node.writes[0] in traced]
        used = [i for i, origin in enumerate(tracer.origins) if origin.name in self._between]
        self.origins = [tracer.origins[number] for number in used]
        self.positions = {number: position for position, number in enumerate(used)}
        """Each origin's place in ``origins``, by the tracer's number for it."""

    @functools.cached_property
    def _vocabularies(self) -> dict[_Key, Vocabulary]:
        found: dict[_Key, dict[Any, None]] = {}
        readers: dict[_Key, list[Node]] = {}
        for node in filter(self._tracer.keys.__contains__, self._nodes):
            trace, values = self._tracer.keys[node]
            for key in dict.fromkeys(_keys(trace)):
                found.setdefault(key, {}).update(dict.fromkeys(values))
                readers.setdefault(key, []).append(node)
        return {key: vocabulary_for(list(values), readers[key]) for key, values in found.items()}

    def categories(self) -> tuple[Category, ...]:
        """Raises OverflowError if no table of numbers can be kept, or ONNX Runtime's refusal."""
        if not (vocabularies := self._vocabularies):
            return ()
        numbers = {key: number for number, key in enumerate(vocabularies)}
        owners = np.array([numbers.get(key, -1) for key in _keys(self._elements)])
        owners[self._elements["state"] != LOOKED_UP] = -1
        code_counts = np.array([*(each.size for each in vocabularies.values()), 0])[owners]
        strict = [n for n in self._nodes if n.op == "OneHotEncoder" and not n.attribute("zeros", 1)]
        pieces, room = [], _MOST_NONZERO + _gathered_cells(self._graph)
        for codes, (table, *one_hots) in self._run(strict):
            cells = _nonzero_cells(codes, table.reshape(len(codes), -1), code_counts)
            if (room := room - len(cells[0])) < 0:
                raise OverflowError
            unknown = (~each.any(axis=-1).reshape(len(codes), -1) for each in one_hots)
            pieces.append((*cells, *unknown))
        codes, places, values, *refused = map(np.concatenate, zip(*pieces, strict=True))
        refusals, found = self._refusals(strict, refused), []
        for number, ((origin, column), vocabulary) in enumerate(vocabularies.items()):
            own, where = owners[places] == number, (self.positions[origin], column)
            cells = codes[own], places[own], values[own]
            found.append(Category(*where, vocabulary, *cells, refusals[origin, column]))
        return tuple(found)

    def _refusals(self, strict: list[Node], refused: list[Array]) -> dict[_Key, dict[Node, Array]]:
        """``refused`` has, for each encoder, a row per code and a column per encoded element."""
        found: dict[_Key, dict[Node, Array]] = {key: {} for key in self._vocabularies}
        for node, table in zip(strict, refused, strict=True):
            trace = self._tracer.trace(node.inputs[0])
            assert trace is not None
            for key, column in zip(_keys(trace), table.T, strict=True):
                found[key][node] = found[key].get(node, False) | column
        return found

    def _run(self, strict: list[Node]) -> Iterator[tuple[Array, list[Array]]]:
        """Row i has the category with code i in each column, or else an unknown one."""
        rows = max(each.size for each in self._vocabularies.values())
        traces = map(self._tracer.trace, self._between)
        cells = max(trace.size for trace in traces if trace is not None)
        if rows * cells > _MOST_CELLS:
            raise OverflowError
        session = Session(self._cut_out(strict), OrtSettings(), {"intra_op_num_threads": 1})
        columns = {key: _with_unknown(each) for key, each in self._vocabularies.items()}
        for start in range(0, rows, step := max(_PIECE_CELLS // cells, 1)):
            codes, feeds = np.arange(start, min(start + step, rows)), {}
            for number, origin in zip(self.positions, self.origins, strict=True):
                feeds[origin.name] = feed = _blank(origin, len(codes))
                for (own, column), values in columns.items():
                    if own == number:
                        feed.reshape(len(codes), -1)[:, column] = values.take(codes, mode="clip")
            yield codes, session.run(feeds)

    def _cut_out(self, strict: list[Node]) -> Graph:
        graph, inputs = self._graph, {origin.name: origin for origin in self.origins}
        constants = graph.upstream(self._between - inputs.keys() - self._tracer.traced.keys())
        used = {name for node in (*constants, *self._nodes) for name in node.reads}
        part = replace(
            graph,
            nodes=(*constants, *self._nodes),
            inputs={
                name: onnx.helper.make_tensor_type_proto(origin.element_type, (None, *origin.shape))
                for name, origin in inputs.items()
            },
            outputs=(self._name, *(node.writes[0] for node in strict)),
            initializers={n: tensor for n, tensor in graph.initializers.items() if n in used},
            declared={},
        )
        return accepting_any_category(part)


def _with_unknown(vocabulary: Vocabulary) -> Array:
    known = set(vocabulary.values)
    texts = isinstance(vocabulary.values[0], str)
    candidates = (str(i) if texts else i for i in range(vocabulary.size))
    unknown = next(each for each in candidates if each not in known)
    return np.array([*vocabulary.values, unknown], object if texts else np.int64)


def _blank(origin: Origin, rows: int) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(origin.element_type)
    return np.full((rows, *origin.shape), "" if dtype.kind == "O" else 0, dtype)


def _keys(trace: Array) -> list[_Key]:
    return list(
        zip(trace["origin"].ravel().tolist(), trace["column"].ravel().tolist(), strict=True)
    )


def _nonzero_cells(codes: Array, table: Array, code_counts: Array) -> tuple[Array, Array, Array]:
    """List the nonzero cells' codes, places and values. Each place has ``code_counts`` codes."""
    if table.dtype.kind not in "fi":
        raise OverflowError
    rows, places = np.divmod(np.flatnonzero(table.view(f"u{table.itemsize}") != 0), table.shape[1])
    kept = codes[rows] < code_counts[places]
    return codes[rows[kept]], places[kept], table[rows[kept], places[kept]]
