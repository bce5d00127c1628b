"""The facts about a plan's steps and stages that ``plan_`` holds."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from onnxtransform._execution.scheduler.plan import Plan, Stage
from onnxtransform._execution.scheduler.step import Step
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.steps.per_value import PerValueSegment


class OperatorGroup(NamedTuple):
    """Operators that run in the same way."""

    native: str | None = None
    """The name of the native step, or None for nodes that run in ONNX Runtime."""
    per_distinct_value: bool = False
    """Whether ONNX Runtime runs them once for each distinct value of a column."""
    inside: tuple[tuple[str, int], ...] = ()
    """The main operators inside a transformer's layers, each with its count."""


class StageFacts(NamedTuple):
    operators: dict[OperatorGroup, int]
    weight_bytes: int
    loaded: Literal["kept", "in tiles", "each wave"]
    batches_at_once: int
    peak_bytes: int


def stage_facts(plan: Plan, own_bytes: float) -> list[StageFacts]:
    """``own_bytes`` is what the process takes beside any stage."""
    return [
        StageFacts(
            _counted(each.step for each in stage.steps),
            # A resident plan does not list its weights, and finding them would slow every fit.
            0 if plan.resident else _weight_bytes(stage),
            _when_loaded(stage),
            plan.wave_batches if stage.tiled else stage.together,
            round(own_bytes + stage.peak_bytes),
        )
        for stage in plan.stages
    ]


def kept_bytes(plan: Plan) -> int:
    """The bytes of the weights that stay loaded from wave to wave."""
    steps = (each for stage in plan.stages for each in stage.steps)
    return round(sum(each.cost.weights.held for each in steps if each.kept))


def _counted(steps: Iterable[Step[Any]]) -> dict[OperatorGroup, int]:
    counts: Counter[OperatorGroup] = Counter()
    for step in steps:
        counts[_group(step)] += step.operators
    return dict(counts)


def _group(step: Step[Any]) -> OperatorGroup:
    if isinstance(step, NativeStep):
        return OperatorGroup(step.name, inside=step.main_operators)
    return OperatorGroup(per_distinct_value=isinstance(step, PerValueSegment))


def _weight_bytes(stage: Stage) -> int:
    return sum(length for each in stage.steps for *_, length in each.step.ranges)


def _when_loaded(stage: Stage) -> Literal["kept", "in tiles", "each wave"]:
    if all(each.kept or not each.cost.weights.held for each in stage.steps):
        return "kept"
    return "in tiles" if stage.tiled else "each wave"
