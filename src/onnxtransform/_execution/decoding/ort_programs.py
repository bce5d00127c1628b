"""Lower a decoder's graph to one program, whose bits hang on neither the limit nor the threads.

ONNX Runtime's sums depend on its threads, and its fusions on where a graph is cut. So each session
has one thread, and the cuts are made once, before any limit is looked at. Large weights go to
native steps under every limit, since those give the same bits whether they are held or streamed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import TensorProto

from onnxtransform._core.amounts import NOTHING
from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.outputs import Head
from onnxtransform._execution.logits import for_fewer_logits
from onnxtransform._execution.lowering import lower
from onnxtransform._execution.rules import attention, gather, matmul
from onnxtransform._execution.scheduler.step import Cost, Program, Setup, Step
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.settings import Settings
from onnxtransform._execution.steps.segment import Segment
from onnxtransform._execution.steps.segment_session import SegmentSession
from onnxtransform._execution.transformer import quantized_rule
from onnxtransform._execution.transformer.search import Found
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.decoder_signature import Part, Signature
from onnxtransform._graph.node import Node
from onnxtransform._graph.rewrites.heads import append_head
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.tensors import BatchSizes

_RULES = quantized_rule.RULE, matmul.RULE, gather.RULE, attention.RULE
_SEGMENT_BYTES = 4 * MIB
_LAST_TOKEN = Head(rank=3, element_type=TensorProto.FLOAT, row_axis=0, pool="last", axes=(1,))
# No two of these are equal, and none is 1, so that no axis passes for another or broadcasts.
_TOKENS, _PAST, _SOURCE = 5, 6, 7


class _WholeSegment(Step[SegmentSession]):
    """A segment that the planner neither splits nor gives threads."""

    def __init__(self, segment: Segment) -> None:
        self._segment, self.inputs, self.outputs = segment, segment.inputs, segment.outputs
        self.operators, self.ranges = segment.operators, segment.ranges

    def cost(self, sizes: BatchSizes) -> Cost:
        cost = self._segment.cost(sizes)
        seconds = cost.serial_seconds + cost.parallel_seconds
        return replace(cost, serial_seconds=seconds, parallel_seconds=NOTHING, thread_bytes=0)

    def load(self, setup: Setup, work: Workspace) -> SegmentSession:
        return self._segment.load(setup._replace(threads=1), work)

    def unload(self, loaded: SegmentSession, work: Workspace) -> None:
        self._segment.unload(loaded, work)

    def run(self, loaded: SegmentSession, inputs: list[Any], work: Workspace) -> list[Any]:
        return self._segment.run(loaded, inputs, work)

    def largest_part(self, sizes: BatchSizes) -> Node | str:
        return self._segment.largest_part(sizes)


def one_row(
    signature: Signature, part: Part, tokens: int, past: int = 0, source: int = 0
) -> BatchShape:
    shapes = signature.shapes(part, tokens, past, source)
    return BatchShape(tuple(InputShape(name, shape, None) for name, shape in shapes.items()), 1)


def program_of(
    signature: Signature, part: Part, settings: Settings, streams: bool
) -> tuple[Analysis, Program]:
    """Its outputs are the part's result and then its caches. Logits are those of the last token."""
    analysis, graph = part.analysis, part.graph
    tokens = 1 if signature.runs_by_token(part) else _TOKENS
    shape = one_row(signature, part, tokens, _PAST, _SOURCE)
    if part.result and part is not signature.encoder:
        graph, last = append_head(graph, part.result, _LAST_TOKEN)
        graph = select_outputs(graph, [last, *part.present.values()], ())
        analysis = for_fewer_logits(analysis.of(graph), shape, (), streams)
    in_place = streams or settings.limit_given
    program = lower(analysis, shape, _RULES if streams else (), settings.ort, in_place, Found())
    sizes = analysis.sizes(shape) if streams else None
    steps = tuple(each for step in program.steps for each in _settled(step, sizes))
    return analysis, replace(program, steps=steps)


def _settled(step: Step[Any], sizes: BatchSizes | None) -> Sequence[Step[Any]]:
    if not isinstance(step, Segment):
        return (step,)
    return [*map(_WholeSegment, step.split(_SEGMENT_BYTES, sizes) if sizes else (step,))]
