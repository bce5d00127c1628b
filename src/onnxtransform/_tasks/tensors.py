"""Give a model's tensors as they are, or pooled and activated as ``outputs`` says."""

from dataclasses import dataclass

from onnxtransform._tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class Tensors(Task):
    name = "tensors"


TASK = Tensors
