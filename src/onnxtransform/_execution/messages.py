"""What users are told about a plan: its sections in ``plan_``, and why none fits the limit."""

import math
from collections import Counter

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError, counted
from onnxtransform._core.report import Section
from onnxtransform._execution.scheduler.plan import DoesNotFit, Plan, Stage
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.graph import Graph
from onnxtransform._model.protos import all_nodes

_SHOWN_INPUTS = 2


def plan_sections(
    plan: Plan, settings: Settings, own_bytes: float, peak_bytes: float
) -> list[Section]:
    peak = format_bytes(peak_bytes)
    if plan.estimated:
        peak += f" (best effort: the size of the {plan.estimated} depends on values)"
    left = [("not native", reason)] if (reason := plan.program.left_to_ort) else []
    if plan.resident:
        facts = [
            ("providers", ", ".join(provider.name for provider in settings.ort.providers)),
            ("operators", _operators(plan.stages[0])),
            *left,
            ("predicted peak", peak),
        ]
        return [Section("ONNX Runtime", (), facts)]
    steps = [each for stage in plan.stages for each in stage.steps]
    facts = [
        ("wave", f"{plan.wave_batches} batches, {plan.workers} at a time"),
        ("kept loaded", format_bytes(sum(each.cost.weights.held for each in steps if each.kept))),
        *left,
        ("predicted peak", peak),
    ]
    stages = [
        (
            number,
            _operators(stage),
            format_bytes(sum(length for each in stage.steps for *_, length in each.step.ranges)),
            _when_loaded(stage),
            plan.wave_batches if stage.tiled else stage.together,
            format_bytes(own_bytes + stage.peak_bytes),
        )
        for number, stage in enumerate(plan.stages, 1)
    ]
    header = ("stage", "operators", "weights", "loaded", "batches at once", "peak")
    return [Section("Streaming", (), facts), Section("Stages", header, stages)]


def _operators(stage: Stage) -> str:
    counts: Counter[str] = Counter()
    for each in stage.steps:
        counts[each.step.label] += each.step.operators
    return ", ".join(f"{count} {label}" for label, count in counts.items())


def _when_loaded(stage: Stage) -> str:
    if all(each.kept or not each.cost.weights.held for each in stage.steps):
        return "kept"
    return "in tiles" if stage.tiled else "each wave"


def _in_the_model(graph: Graph, part: str) -> str:
    """A node that we added, such as one of a pooling, is known by the model's tensor behind it."""
    own = {name for node in all_nodes(graph.model.proto.graph.node) for name in node.output}
    node = next((each for each in graph.nodes if str(each) == part), None)
    if node is None or not own.isdisjoint(node.writes):
        return part
    while (tensor := node.input(0)) not in own and tensor in graph.producers:
        node = graph.producers[tensor]
    return f"work on tensor {tensor!r}" if tensor else part


def cannot_stay_resident(
    settings: Settings, graph: Graph, least: float, largest_part: str, reserve: Reserve
) -> MemoryLimitError:
    other = ", or backend='auto' to stream it" if settings.backend == "ort" else ""
    other = other if settings.ort.cpu_only else ", or stream it on the CPU"
    return MemoryLimitError(
        f"With ONNX Runtime the model needs about {format_bytes(least)}, but memory_limit "
        f"is {format_bytes(settings.memory_limit)}. Its largest part is the "
        f"{_in_the_model(graph, largest_part)}." + reserve.reason,
        f"pass {as_limit(least / (1 - reserve.share))}{other}.",
        column=reserve.column,
    )


def cannot_stream(
    settings: Settings,
    graph: Graph,
    row: BatchShape,
    shortage: DoesNotFit,
    own_bytes: float,
    reserve: Reserve,
) -> MemoryLimitError:
    # Such inputs as a decoder's empty caches take nothing.
    sized = [each for each in row.inputs if math.prod(each.row)]
    largest = sorted(sized, key=lambda each: -math.prod(each.row))[:_SHOWN_INPUTS]
    shapes = ", ".join(f"{each.name!r} of shape {each.row}" for each in largest)
    shapes += f" and {counted(len(sized) - len(largest), 'more input')}" * (
        sized[_SHOWN_INPUTS:] != []
    )
    least = shortage.least_bytes + own_bytes + reserve.nbytes
    return MemoryLimitError(
        f"One row ({shapes}) needs {format_bytes(least)}, but the memory limit is "
        f"{format_bytes(settings.memory_limit)}. The runtime itself takes "
        f"{format_bytes(own_bytes)}, and the largest part that cannot be cut is the "
        f"{_in_the_model(graph, shortage.largest_part)}." + reserve.reason,
        f"pass {as_limit(least / (1 - reserve.share) + 1)} or more.",
        column=reserve.column,
    )
