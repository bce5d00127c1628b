"""What a family of architectures tells the converter: the graphs, and how to check them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from onnxtransform._converter.checkpoint import Checkpoint

Tensors = Mapping[str, torch.Tensor]
Axes = Mapping[int, str]
"""The position of each free axis leads to its name. Axes of one name have one size."""


@dataclass(frozen=True)
class Case:
    """Inputs on which the written graph must give what the source gives."""

    name: str
    """This completes "the model differs from its source on ...", as "rows of several lengths"."""
    feeds: Tensors
    expected: Tensors | None = None
    """The source's own way to these outputs. By default they come from the export's ``forward``."""
    where: Tensors = field(default_factory=dict)
    """An output's name may lead to a mask over its first axes. The rest of it is not compared."""


@dataclass(frozen=True, kw_only=True)
class Export:
    """One graph to write."""

    file: str = "model.onnx"
    module: torch.nn.Module
    """This holds all weights that ``forward`` uses."""
    forward: Callable[..., Tensors] | None = None
    """This takes the inputs by name, and gives at least the outputs. By default ``module`` does."""
    inputs: Mapping[str, Axes]
    outputs: Sequence[str]
    example: Tensors
    """The inputs to trace with. Give free axes sizes above 1 that differ, and a mask some zeros."""
    cases: Iterable[Case]
    """They are taken one at a time, without gradients, after the graph is written."""

    def run(self, feeds: Tensors) -> dict[str, torch.Tensor]:
        results = (self.forward or self.module)(**feeds)
        return {name: results[name] for name in self.outputs}


@dataclass(frozen=True)
class Family:
    takes: Callable[[Checkpoint], bool]
    """This decides from the configuration alone."""
    exports: Callable[[Checkpoint], Iterable[Export]]
