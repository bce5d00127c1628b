"""Read the encoder of a decoder as one program, which ends at the keys and values it is read by."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto

from onnxtransform._execution.transformer.decoders import probes
from onnxtransform._execution.transformer.decoders.obstacles import native_view, require_inputs
from onnxtransform._execution.transformer.decoders.reader import in_heads
from onnxtransform._execution.transformer.matrices import Matrix, MatrixKind, in_order
from onnxtransform._execution.transformer.patterns.layers import step_giving
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.table import read_graph
from onnxtransform._execution.transformer.patterns.views import ROWS, TOKENS, Size
from onnxtransform._execution.transformer.reasons import require
from onnxtransform._execution.transformer.step import Layers
from onnxtransform._graph.decoder_signature import Part, Signature

_FRAMES = (67, 91)
_BY_STATE = (MatrixKind.ENTRY, MatrixKind.LINEAR, MatrixKind.QUANTIZE_SEQUENCES)


class EncoderReading:
    def __init__(self, signature: Signature, encoder: Part) -> None:
        decoder, feeds = signature.start, []
        for rows, turn in zip(probes.rows_of(encoder), (0, 1), strict=True):
            feeds.append(signature.shapes(encoder, probes.SOURCE[turn], rows=rows))
            if features := encoder.inputs.get("features"):
                feeds[-1][features] = rows, *_features(encoder, features, _FRAMES[turn])
        self._reader = reader = LayerReader(probes.GivenProbes(encoder.analysis, feeds))
        reasons = read_graph(reader, encoder.graph.nodes, convolves=True)
        given = {name: encoder.present[c] for c, name in decoder.past.items() if c.cross}
        if states := decoder.inputs.get("states"):
            given[states] = encoder.result or ""
        self._matrices: dict[str, Matrix] = {}
        for name, tensor in given.items():
            view = native_view(reader, reasons, tensor)
            view = view if name == states else in_heads(view).merge_heads()
            require(len(view.axes) == 3 and (view.axis_of(ROWS), view.axis_of(TOKENS)) == (0, 1))
            self._matrices[name] = reader.dense(view.vectors).matrix
        levels = {reader.levels.first(each.level) for each in self._matrices.values()}
        require(len(levels) == 1, "the encoder's results differ in their tokens")
        (self._level,) = levels

    @property
    def source(self) -> Size:
        """The number of states with which to probe the decoder."""
        first, second = self._reader.levels.starts[self._level].tokens
        return (first, first) if first == second else probes.SOURCE

    def step(self, wanted: Sequence[Matrix]) -> tuple[Layers, Mapping[Matrix, str]]:
        """Move the decoder's work on the states into the encoder, and name each of its results."""
        reader, moved = self._reader, dict[Matrix, Matrix]()
        for matrix in in_order(wanted):
            by_state = matrix.kind.is_rowwise or matrix.kind in _BY_STATE
            require(by_state, "the decoder mixes the encoder's states with each other")
            if matrix.kind == MatrixKind.ENTRY:
                given = self._matrices.get(matrix.array)
                require(
                    given and given.width == matrix.width,
                    "the decoder adds to the encoder's states",
                )
                moved[matrix] = self._matrices[matrix.array]
            else:
                inputs = tuple(part._replace(matrix=moved[part.matrix]) for part in matrix.inputs)
                moved[matrix] = replace(matrix, inputs=inputs, level=self._level)
        reader.results, names = {}, [f"\0source {n}" for n in range(len(wanted))]
        for name, matrix in zip(names, wanted, strict=True):
            reader.special[name] = functools.partial(reader.result, moved[matrix])
        results = dict(zip(wanted, map(reader.arrays.of, names), strict=True))
        step = step_giving(reader, dict.fromkeys(names, TensorProto.FLOAT), ())
        require_inputs(
            reader, step.before, reader.graph.inputs, "the encoder's embeddings or masks"
        )
        return step, results


def _features(encoder: Part, name: str, free: int) -> tuple[int, int]:
    """Find the channels and frames, which optimum declares as free though the weights fix both."""
    graph, (_, channels, frames) = encoder.graph, encoder.sizes(name)
    layers = [node for node in graph.nodes if node.op in ("Conv", "ConvInteger")]

    def dimensions(tensor: str) -> list[int]:
        return list(graph.initializers[tensor].dims) if tensor in graph.initializers else []

    channels = channels or next((d[1] for n in layers if len(d := dimensions(n.inputs[1])) == 3), 1)
    added = (dimensions(each) for node in graph.nodes if node.op == "Add" for each in node.inputs)
    positions = next((each[-2] for each in added if len(each) > 1 and min(each[-2:]) > 1), 0)
    stride = math.prod(node.attribute("strides", [1])[0] for node in layers)
    return channels, frames or positions * stride or free
