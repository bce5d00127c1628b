"""Make one native step of a graph's transformer layers, and of what NumPy can do around them."""

from collections.abc import Iterable

import onnx

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._execution.not_native import NotNative
from onnxtransform._execution.transformer.formulas import Formula, Formulas
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import MatrixKind
from onnxtransform._execution.transformer.patterns.obstacles import first_obstacle
from onnxtransform._execution.transformer.patterns.pooling import gathered_early
from onnxtransform._execution.transformer.patterns.probes import Probes
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.table import read_graph
from onnxtransform._execution.transformer.reasons import Unsupported
from onnxtransform._execution.transformer.step import SIZES, Layers
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node


def read_layers(analysis: Analysis, batch: BatchShape) -> tuple[Layers | None, NotNative | None]:
    """Give the step, if one pays, and the reason for whatever it leaves out."""
    try:
        reader = LayerReader(Probes(analysis, batch))
    except Unsupported as reason:
        return None, NotNative("model", reason.explanation)
    reasons = read_graph(reader)
    if reader.measured is None:
        no_start = "no layer starts from float32 vectors with the rows on their first axis"
        return None, NotNative("model", no_start)
    outputs, remaining = _boundary(reader)
    step = _step(reader, outputs, only_ours=not remaining) if outputs else None
    pays = step and any(
        matrix.kind == MatrixKind.ATTEND or (matrix.linear and matrix.linear.is_quantized)
        for matrix in step.layout.computed
    )
    return step if pays else None, first_obstacle(reasons, remaining)


def _has_array(reader: LayerReader, tensor: str) -> bool:
    try:
        return bool(reader.arrays.of(tensor))
    except Unsupported:
        return False


def _boundary(reader: LayerReader) -> tuple[list[str], list[Node]]:
    """The tensors that the step gives, and the later nodes that it leaves to others."""
    graph, reader.results = reader.graph, {}
    ends = [name for name in graph.outputs if name in reader.derived]
    if all(_has_array(reader, name) for name in ends):
        return list(dict.fromkeys(ends)), []
    wanted, outputs, remaining = set(graph.outputs), list[str](), []
    for node in reversed(graph.nodes):
        if not (own := [n for n in node.writes if n in wanted and n in reader.arrays.from_native]):
            continue
        ready = (n in reader.views or n in reader.special or n not in reader.derived for n in own)
        if all(ready) and all(_has_array(reader, name) for name in own):
            outputs += own
        else:
            remaining.append(node)
            wanted.update(node.reads)
    return outputs, remaining[::-1]


def _step(reader: LayerReader, outputs: list[str], only_ours: bool) -> Layers:
    arrays, graph, every = reader.arrays, reader.graph, reader.results or {}
    assert reader.measured
    formulas = {**arrays.formulas}
    formulas.update({name: Formula(_same, (arrays.of(name),)) for name in outputs})
    late = _after(formulas, every)
    after = Formulas(formulas, arrays.constants, outputs, formulas.keys() - late - set(outputs))
    needed = [name for name in every if name in after.inputs]
    results = dict(zip(needed, gathered_early([every[name] for name in needed]), strict=True))
    layout = Layout(list(results.values()))
    masks = list(graph.known.padding_masks)
    # Whoever else reads a vector for each token may look at those of the padding too.
    trimmed = {
        arrays.of(name) for name in outputs if name in reader.views or name in reader.special
    }
    pooled = {arrays.of(name) for name in graph.known.pooled if name in reader.special}
    seen_whole = _read_by_others(
        formulas, after, {n for n, m in results.items() if m.per_token}, trimmed, pooled
    )
    exposed = not only_ours and any(matrix.per_token for matrix in results.values())
    padding = masks[0] if len(masks) == 1 and not seen_whole and not exposed else ""
    wanted = [
        *(SIZES, *filter(None, [padding]), *(entry.array for entry in layout.entries)),
        *(
            *layout.masks,
            *layout.positions,
            *(name for name in after.inputs if name not in results),
        ),
    ]
    before = Formulas(arrays.formulas, arrays.constants, wanted)
    own = [node for node in graph.nodes if not reader.derived.isdisjoint(node.writes)]
    kinds = map(reader.probes.element_type, outputs)
    return Layers(
        node=next((node for node in own if node.traits.threaded), own[0]),
        inputs=before.inputs,
        outputs=tuple(outputs),
        output_types=tuple(map(onnx.helper.tensor_dtype_to_np_dtype, kinds)),
        before=before,
        results=results,
        after=after,
        padding=padding,
        measured=reader.measured,
        large_arrays=(reader.measured[0], *arrays.tensors([*before.computed, *after.computed])),
        mask_shapes=tuple(reader.mask_shapes[name] for name in layout.masks),
    )


def _same(value: object) -> object:
    return value


def _after(formulas: dict[str, Formula], results: Iterable[str]) -> set[str]:
    """The results, and the arrays that depend on them."""
    found = set(results)
    for name, formula in formulas.items():
        if not found.isdisjoint(formula.inputs):
            found.add(name)
    return found


def _read_by_others(
    formulas: dict[str, Formula],
    after: Formulas,
    per_token: set[str],
    trimmed: set[str],
    pooled: set[str],
) -> bool:
    """Whether results for each token go anywhere but into our pooling, or out of the model."""
    for name in after.computed:
        inputs = set(formulas[name].inputs)
        if not inputs.isdisjoint(per_token) and name not in trimmed | pooled:
            return True
        is_output = formulas[name].function is _same
        if not is_output and any(
            n in trimmed - pooled and not per_token.isdisjoint(formulas[n].inputs)
            for n in inputs
            if n in formulas
        ):
            return True
    return False
