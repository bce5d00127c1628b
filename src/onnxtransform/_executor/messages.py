"""What users are told about a plan: its sections in ``plan_``, and why none fits the limit."""

from collections import Counter

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError
from onnxtransform._core.report import Section
from onnxtransform._executor.settings import Settings
from onnxtransform._runtime.plan import DoesNotFit, Plan, Stage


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


def cannot_stay_resident(
    settings: Settings, least: float, largest_part: str, reserve: Reserve
) -> MemoryLimitError:
    other = ", or backend='auto' to stream it" if settings.backend == "ort" else ""
    other = other if settings.ort.cpu_only else ", or stream it on the CPU"
    return MemoryLimitError(
        f"With ONNX Runtime the model needs about {format_bytes(least)}, but memory_limit "
        f"is {format_bytes(settings.memory_limit)}. Its largest part is the {largest_part}."
        f"{reserve.reason}",
        f"pass {as_limit(least)}{other}.",
    )


def cannot_stream(
    settings: Settings, row: BatchShape, shortage: DoesNotFit, own_bytes: float, reserve: Reserve
) -> MemoryLimitError:
    shapes = ", ".join(f"{each.name!r} of shape {each.row}" for each in row.inputs)
    least = shortage.least_bytes + own_bytes + reserve.nbytes
    return MemoryLimitError(
        f"One row ({shapes}) needs {format_bytes(least)}, but the memory limit is "
        f"{format_bytes(settings.memory_limit)}. The runtime itself takes "
        f"{format_bytes(own_bytes)}, and the largest part that cannot be cut is the "
        f"{shortage.largest_part}.{reserve.reason}",
        f"pass {as_limit(least + 1)} or more.",
    )
