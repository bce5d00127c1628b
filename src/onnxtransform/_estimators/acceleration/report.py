"""The ``plan_`` of an accelerated estimator."""

from dataclasses import dataclass
from typing import NamedTuple

from onnxtransform._core.report import Report, Section


class Placement(NamedTuple):
    path: str
    """The step's place in the source, as ``set_params`` writes it."""
    estimator: str
    """The name of its class."""
    runs_in: str
    """"ONNX" or "Python"."""
    reason: str


@dataclass(frozen=True, repr=False)
class StepReport(Report):
    steps: list[Placement]

    def _sections(self) -> list[Section]:
        return [Section("Steps", ("step", "class", "runs in", "why"), self.steps)]
