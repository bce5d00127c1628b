"""Make native steps of a graph's transformer layers, and of what NumPy can do around them."""

from collections.abc import Iterable, Mapping, Sequence

import onnx

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._execution.not_native import NotNative, Obstacle
from onnxtransform._execution.transformer.formulas import Formula, Formulas
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import in_order, on_levels
from onnxtransform._execution.transformer.patterns.levels import Start
from onnxtransform._execution.transformer.patterns.obstacles import first_obstacle
from onnxtransform._execution.transformer.patterns.pooling import gathered_early
from onnxtransform._execution.transformer.patterns.probes import Probes
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.table import read_graph
from onnxtransform._execution.transformer.reasons import Unsupported
from onnxtransform._execution.transformer.signs import may_hold_layers
from onnxtransform._execution.transformer.step import SIZES, Layers, Level, MaskShape
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node

# Each reading goes through all the nodes that are left, so their number is bounded.
_MOST_READINGS, _MOST_READINGS_IN_VAIN = 64, 12


def read_layers(analysis: Analysis, batch: BatchShape) -> tuple[list[Layers], list[Obstacle]]:
    """Give the steps that pay, in order, and the first obstacle that each reading meets.

    A step takes all that it can reach. The nodes behind one that it cannot take are read again.
    """
    try:
        probes = Probes(analysis, batch)
    except Unsupported as reason:
        return [], [Obstacle(NotNative("model", reason.explanation))]
    nodes: Sequence[Node] = analysis.graph.nodes
    steps, given, obstacles, in_vain = list[Layers](), set[str](), list[Obstacle](), 0
    for reading in range(_MOST_READINGS):
        reader = LayerReader(probes, given)
        reasons = read_graph(reader, nodes)
        if reader.measured is None:
            no_start = "no layer starts from float32 vectors with the rows on their first axis"
            return steps, obstacles if reading else [Obstacle(NotNative("model", no_start))]
        outputs, nodes = _boundary(reader)
        types = {name: probes.element_type(name) for name in outputs}
        step = step_giving(reader, types, nodes) if outputs else None
        if step and _pays(step):
            steps.append(step)
        else:
            in_vain += 1
        if obstacle := first_obstacle(reasons, nodes):
            obstacles.append(obstacle)
        given.update(outputs)
        if in_vain == _MOST_READINGS_IN_VAIN or not may_hold_layers(nodes):
            break
    return steps, obstacles


def _pays(step: Layers) -> bool:
    return bool(step.layout.attentions) or any(each.is_quantized for each in step.layout.linears)


def _has_array(reader: LayerReader, tensor: str) -> bool:
    try:
        return bool(reader.arrays.of(tensor))
    except Unsupported:
        return False


def _boundary(reader: LayerReader) -> tuple[list[str], list[Node]]:
    """The tensors that the step gives, and the later nodes that it leaves to others."""
    graph, reader.results = reader.graph, {}
    ends = [name for name in graph.outputs if name in reader.arrays.from_native]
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


def step_giving(reader: LayerReader, types: Mapping[str, int], remaining: Sequence[Node]) -> Layers:
    """``types`` has the element type of each output. The ``remaining`` nodes run after the step."""
    outputs = list(types)
    arrays, graph, every = reader.arrays, reader.graph, reader.results or {}
    assert reader.measured
    formulas = {**arrays.formulas}
    formulas.update({name: Formula(_same, (arrays.of(name),)) for name in outputs})
    late = _after(formulas, every)
    after = Formulas(formulas, arrays.constants, outputs, formulas.keys() - late - set(outputs))
    needed = [name for name in every if name in after.inputs]
    matrices = gathered_early([every[name] for name in needed])
    groups = reader.levels.groups(each.level for each in in_order(matrices))
    numbers = {0: 0} | {level: n for n, group in enumerate(groups, 1) for level in group}
    results = dict(zip(needed, on_levels(matrices, numbers), strict=True))
    layout = Layout(list(results.values()))
    levels = []
    for number, group in enumerate(groups, 1):
        starts = [reader.levels.starts[level] for level in group]
        own_results = {name for name, matrix in results.items() if matrix.level == number}
        seen = _sees_padding(reader, formulas, after, outputs, own_results, remaining)
        padding = "" if seen else _padding(reader, starts[0])
        (tokens, other), table_rows = starts[0].tokens, starts[0].table_rows
        levels.append(
            Level(
                tuple(each.sizes for each in starts),
                starts[0].measured,
                padding,
                table_rows,
                tokens if tokens == other and not table_rows else 0,
            )
        )
    wanted = [
        SIZES,
        *(name for level in levels for name in (*level.sizes, level.padding) if name),
        *(entry.array for entry in layout.entries),
        *layout.masks,
        *layout.positions,
        *(name for name in after.inputs if name not in results),
    ]
    masks = {name: reader.mask_shapes[name] for name in layout.masks}
    number_of = {reader.levels.first(level): number for level, number in numbers.items()}
    mask_shapes = {
        name: MaskShape(heads, *(number_of[reader.levels.first(level)] for level in own))
        for name, (heads, *own) in masks.items()
    }
    before = Formulas(arrays.formulas, arrays.constants, wanted)
    own = [node for node in graph.nodes if not reader.derived.isdisjoint(node.writes)]
    return Layers(
        node=next((node for node in own if node.traits.threaded), own[0]),
        inputs=before.inputs,
        outputs=tuple(outputs),
        output_types=tuple(map(onnx.helper.tensor_dtype_to_np_dtype, types.values())),
        before=before,
        results=results,
        after=after,
        measured=reader.measured,
        levels=tuple(levels),
        large_arrays=(
            reader.measured[0],
            *(level.measured[0] for level in levels),
            *arrays.tensors([*before.computed, *after.computed]),
        ),
        mask_shapes=mask_shapes,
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


def _padding(reader: LayerReader, start: Start) -> str:
    """The mask of the padded input from which a level's tokens come, if there is just one."""
    masks, shape = reader.graph.known.padding_masks, (reader.probes.rows, start.tokens)
    own = {masks[name] for name in reader.inputs_behind(start.measured[0]) if name in masks}
    own &= reader.graph.inputs.keys()
    return own.pop() if len(own) == 1 and reader.probes.shape(*own) == shape else ""


def _sees_padding(
    reader: LayerReader,
    formulas: dict[str, Formula],
    after: Formulas,
    outputs: list[str],
    per_token: set[str],
    remaining: Sequence[Node],
) -> bool:
    """Whether results for each token go anywhere but into our pooling, or out of the model."""
    arrays, read_later = reader.arrays, {name for node in remaining for name in node.reads}
    if not _after(formulas, per_token).isdisjoint(read_later.intersection(outputs)):
        return True
    trimmed = {arrays.of(n) for n in outputs if n in reader.views or n in reader.special}
    pooled = {arrays.of(name) for name in reader.graph.known.pooled if name in reader.special}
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
