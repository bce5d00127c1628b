"""What a run of nodes costs in ONNX Runtime. Every factor that describes its memory is here."""

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from onnxtransform._core.amounts import NOTHING, Amount, as_table, at, upper_bound
from onnxtransform._core.byte_sizes import KIB, MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.lifetimes import Lifetimes
from onnxtransform._execution.scheduler.step import Cost, Weights
from onnxtransform._execution.steps.segment_graph import SegmentGraphs, SegmentNode
from onnxtransform._execution.steps.speeds import BYTES_PER_SECOND, FLOPS_PER_SECOND
from onnxtransform._graph.bodies import Body, bodies
from onnxtransform._graph.lookups import key_count
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes
from onnxtransform._model.ensembles import node_bytes

_SESSION_BYTES, _THREAD_BYTES = 80 * KIB, MIB / 8
# What a node takes in protobuf objects and in a session, apart from its tensors. A forest is one
# node, whose attributes are parsed several times over into wider types.
_NODE_BYTES, _ATTRIBUTE_FACTOR = 5120, 18
# A lookup's keys are parsed into strings of their own, and then copied into a hash table.
_KEY_BYTES, _KEYED_FACTOR = 270, 9
# Without an arena, freed blocks do not all fit the next tensors, and ONNX Runtime picks its own
# order of nodes. An arena fragments too.
_HEAP_FACTOR, _ARENA_FACTOR = 1.6, 1.4
_CONVOLUTION_COPIES = 2.6  # two, in a blocked layout that pads the channels
_REPACKING_FACTOR = 2
_COPY_FACTOR = 1.04  # a kernel's own layout of a weight is padded
_RUNNING_NODE_BYTES = 256  # each run keeps a slot for every tensor
_SESSION_SECONDS, _NODE_SECONDS, _LOAD_BYTES_PER_SECOND = 1e-3, 6e-5, 3e8
# A cut between two sessions keeps ONNX Runtime from fusing, and from keeping its own layout.
_CUT_BYTES_PER_SECOND = 1e9
_ATTRIBUTE_SHARE = 1 / 16  # of a forest's nodes, a row visits only a few
# No inference sees the size of a text's tokens and terms. These are for one of some fifty words.
# Its character n-grams take the bytes that a limit allows for. Batches are sized for its words.
_TEXT_SECONDS, _TEXT_BYTES, _LIVE_TEXT_SHARE = 3e-5, 64 * KIB, 1 / 16


class SegmentCosts:
    """The costs of an uncut run of operations for rows of one shape, and of any part of it."""

    def __init__(
        self,
        graphs: SegmentGraphs,
        operations: Sequence[SegmentNode],
        lifetimes: Lifetimes,
        sizes: BatchSizes,
    ) -> None:
        self._graphs, self._operations, self.sizes = graphs, operations, sizes
        self._constants = graphs.analysis.constants
        self._lifetimes = lifetimes
        self._bytes = np.array([*map(sizes.bytes, lifetimes.names)], float).reshape(-1, 2)
        places = {name: place for place, name in enumerate(lifetimes.names)}
        pairs = [
            (i, places[n])
            for i, each in enumerate(operations)
            for n in (*each.inputs, *each.outputs)
        ]
        owners, touched = np.array(pairs, np.intp).reshape(-1, 2).T
        self._seconds = np.zeros((len(operations), 2))
        np.add.at(self._seconds, owners, self._bytes[touched] / BYTES_PER_SECOND)
        self._scratch = np.zeros((len(operations), 2))
        texts = np.zeros((len(operations), 2))
        self._threaded = np.zeros(len(operations), bool)
        self._folded_inside: dict[Node, list[int]] = {}
        """The constants that ONNX Runtime computes in each node's subgraphs as it loads."""
        has_texts = any(each.node and _loops_over_texts(each.node) for each in operations)
        for index, each in enumerate(operations):
            if (node := each.node) is None:
                continue
            if node.traits.threaded or any(inner.traits.threaded for inner in node.nested()):
                seconds = self._arithmetic_seconds(node)
                self._seconds[index] += seconds.fixed, seconds.per_row
                self._threaded[index] = True
            inside = self._look_inside(node) if node.bodies else NOTHING
            if has_texts:  # the few weights that a loop gathers would count as their whole table
                inside = Amount(0, inside.per_row)
            if _loops_over_texts(node):
                self._seconds[index, 1] += _TEXT_SECONDS
                texts[index, 1] = _TEXT_BYTES
            if scratch := self._scratch_bytes(node, each) + inside:
                self._scratch[index] = scratch.fixed, scratch.per_row
        self._live = lifetimes.during(self._bytes) + self._scratch + texts * _LIVE_TEXT_SHARE
        self._scratch += texts

    def of_part(
        self, start: int, stop: int, nodes: Sequence[Node], copied: Collection[str], in_place: bool
    ) -> Cost:
        """``copied`` are the inputs that come as strided views. ``in_place`` is as in Session."""
        part, lifetimes = slice(start, stop), self._lifetimes
        own = slice(*np.searchsorted(lifetimes.first, [start, stop]))
        first, last = lifetimes.first[own] - start, np.minimum(lifetimes.last[own], stop) - start
        inside = Lifetimes(lifetimes.names[own], first, last, stop - start)
        factors = np.where(last < stop - start, _HEAP_FACTOR, 1)[:, None]
        seconds, threaded = self._seconds[part], self._threaded[part]
        serial = seconds[~threaded].sum(axis=0)
        if start:
            serial += self.crossing[start] / _CUT_BYTES_PER_SECOND
        return Cost(
            self._weights(nodes, in_place),
            serial_seconds=Amount(*serial.tolist()),
            parallel_seconds=Amount(*seconds[threaded].sum(axis=0).tolist()),
            buffers=self.sizes.total(*copied),
            heap=upper_bound(inside.during(self._bytes[own] * factors) + self._scratch[part]),
            arena=upper_bound(inside.during(self._bytes[own]) + self._scratch[part]) * _ARENA_FACTOR
            + Amount(_RUNNING_NODE_BYTES * len(nodes)),
            live=upper_bound(self._live[part]),
            thread_bytes=_THREAD_BYTES,
            estimated=next(
                (str(n) for n in nodes if n.bodies or not self.sizes.exact(n.writes)), ""
            ),
            bounded=any(map(_loops_over_texts, nodes))
            or not any(
                n.traits.loops for node in nodes if node.bodies for n in (node, *node.nested())
            ),
        )

    @functools.cached_property
    def crossing(self) -> Array:
        """The bytes that would cross a cut before each operation."""
        return self._lifetimes.before(self._bytes)[:-1]

    @functools.cached_property
    def held_by_each(self) -> Array:
        """Roughly what each operation adds to a loaded session, to decide where to cut."""
        behind: dict[str, float] = {}  # a computed constant brings along what it is computed from
        for node in self._graphs.nodes(self._operations):
            if self._constants.issuperset(node.writes):
                sources = (behind.get(name, self.sizes[name].nbytes) for name in node.reads)
                behind.update(dict.fromkeys(node.writes, max(sources, default=0)))
        return np.array([self._held_by(each.node, behind) for each in self._operations], float)

    def _held_by(self, node: Node | None, behind: dict[str, float]) -> float:
        if node is None:
            return 0
        copies = 1 if node.traits.reads_weights_in_place else 2
        constants = [name for name in node.reads if name in self._constants]
        weights = sum(copies * self.sizes[name].nbytes + behind.get(name, 0) for name in constants)
        return weights + _structure_bytes(node) + sum(self._folded_inside.get(node, ()))

    def largest_operation(self, start: int, stop: int) -> SegmentNode:
        return self._operations[
            start + int((self.held_by_each + at(self._live, 1))[start:stop].argmax())
        ]

    def _weights(self, nodes: Sequence[Node], in_place: bool) -> Weights:
        producers, sizes = self._graphs.graph.producers, self.sizes
        stored: dict[str, int] = {}
        folded: dict[str, int] = {}
        interim: dict[str, int] = {}  # constants that only serve to compute other constants
        inner: list[int] = []
        structure = copies = convolved = largest = 0.0
        for node in nodes:
            structure += _structure_bytes(node)
            if node.bodies:
                inner += self._folded_inside.get(node, [])
            for name in self._constants.intersection(node.reads):
                nbytes, source = sizes[name].nbytes, producers.get(name)
                if source is None:
                    stored[name] = nbytes
                elif source.op == "DequantizeLinear":  # never folded, but maybe fused and repacked
                    nbytes = _REPACKING_FACTOR * sizes[source.reads[0]].nbytes
                elif source.op != "Identity":
                    (interim if self._constants.issuperset(node.writes) else folded)[name] = nbytes
                if not node.traits.reads_weights_in_place:
                    copies += nbytes * _COPY_FACTOR
                    if node.traits.convolution:
                        convolved, largest = convolved + nbytes, max(largest, nbytes)
        stored_bytes, folded_bytes = sum(stored.values()), sum([*folded.values(), *inner])
        # Convolutions leave holes in the heap, and the largest is there several times for a moment.
        loading = convolved / 2 + _CONVOLUTION_COPIES * largest
        # Folding comes before the kernels make their copies, and holds each result twice at first.
        loading += max(sum(interim.values()) - copies, 0) + max(
            [*folded.values(), *inner], default=0
        )
        loading += 0 if in_place else stored_bytes
        return Weights(
            held=_SESSION_BYTES + structure + stored_bytes + folded_bytes + copies,
            loading=loading,
            seconds=_SESSION_SECONDS
            + _NODE_SECONDS * len(nodes)
            + stored_bytes / _LOAD_BYTES_PER_SECOND,
        )

    def _look_inside(self, node: Node) -> Amount:
        """Note the constants in a node's subgraphs, and return the peak of their tensors."""
        analysis, folded, computed = self._graphs.analysis, [], NOTHING
        for graph, sizes, constants in bodies(
            node, Body(analysis.graph, self.sizes, set(self._constants)), analysis
        ):
            running = []
            for inner in graph.nodes:
                if not constants.issuperset(inner.writes):
                    running.append(SegmentNode(inner, inner.reads, inner.writes))
                elif inner.op != "Identity":
                    folded += [sizes[name].nbytes for name in inner.writes]
            lifetimes = Lifetimes.of(running, (), graph.outputs)
            table = np.array([*map(sizes.bytes, lifetimes.names)], float).reshape(-1, 2)
            computed += upper_bound(lifetimes.during(table))
        self._folded_inside[node] = folded
        return computed

    def _arithmetic_seconds(self, node: Node) -> Amount:
        """Each position of the output meets every weight once, in Conv and MatMul alike."""
        walking = Amount(0, node_bytes(node.proto) * _ATTRIBUTE_SHARE / BYTES_PER_SECOND)
        weights = [self.sizes[name].shape or () for name in node.reads if name in self._constants]
        shape = max(weights, key=math.prod, default=())
        if len(shape) < 2:
            return walking
        channels = shape[0] if node.traits.convolution else shape[-1]
        flops_per_byte = 2 * math.prod(shape) / max(channels, 1) / 4
        return walking + self.sizes.total(node.writes[0]) * (flops_per_byte / FLOPS_PER_SECOND)

    def _scratch_bytes(self, node: Node, operation: SegmentNode) -> Amount:
        """What ONNX Runtime's kernel takes beyond its inputs and outputs."""
        sizes, scratch, producers = self.sizes, NOTHING, self._graphs.graph.producers
        for name in node.reads:
            if (source := producers.get(name)) and source.op == "DequantizeLinear":
                scratch += sizes.total(name)  # which is computed just before, in every run
        match "recurrent" if node.bodies else node.traits.scratch:
            case "recurrent":
                return scratch + sizes.total(*operation.inputs, *operation.outputs) * 4
            case "attention":  # the scores, and a copy each of queries, keys and values
                shape = sizes[node.reads[0]].shape or (1, 1)
                heads = node.attribute("num_heads") or node.attribute("q_num_heads") or 1
                scores = 2 * heads * shape[-2:][0] / max(shape[-1], 1)
                return scratch + sizes.total(node.reads[0]) * (4 + scores)
            case "image":  # copies, to and from a blocked layout
                ends = sizes.total(*operation.inputs), sizes.total(*operation.outputs)
                return scratch + upper_bound(as_table(ends))
            case "result":
                return scratch + sizes.total(*operation.outputs)
        return scratch


def _loops_over_texts(node: Node) -> bool:
    """The loops of an exported vectorizer end with its texts."""
    return any(inner.proto.op_type == "Tokenizer" for inner in node.nested())


def _structure_bytes(node: Node) -> int:
    nbytes, keys = node_bytes(node.proto), key_count(node)
    return _NODE_BYTES + _KEY_BYTES * keys + (_KEYED_FACTOR if keys else _ATTRIBUTE_FACTOR) * nbytes
