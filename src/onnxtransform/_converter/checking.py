"""Compare a written graph, on plain ONNX Runtime, with its source."""

from pathlib import Path

import numpy as np

from onnxtransform._converter.family import Case, Export
from onnxtransform._core.errors import ExecutionError, ModelError
from onnxtransform._core.types import Array
from onnxtransform._execution.ort.session import OrtSettings, Session
from onnxtransform._graph.graph import Graph
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.model import open_model

TOLERANCE = 1e-3
"""This share of an output's largest value is above float32's rounding through many layers."""
OWN_EXPORT = (
    "if another exporter knows this architecture, put its model.onnx into a copy of the model's "
    "folder, and pass that folder."
)


def check_graph(export: Export, path: Path, tolerance: float = TOLERANCE) -> float:
    """Give the largest difference, as a share of the largest value in its output."""
    graph = Graph.of(open_model(ModelFiles.at(path)))
    session, shares = Session(graph, OrtSettings(), {}), []
    for case in export.cases:
        expected = export.run(case.feeds) if case.expected is None else case.expected
        try:
            results = session.run({name: case.feeds[name].numpy() for name in export.inputs})
        except ExecutionError as error:
            raise _differs(export, case, f"it fails. {error.cause}") from None
        found = dict(zip(graph.outputs, results, strict=True))
        for name, tensor in expected.items():
            ours, theirs = found[name], tensor.numpy()
            if ours.shape != theirs.shape:
                how = f"{name!r} has the shape {ours.shape}, and not {theirs.shape}."
                raise _differs(export, case, how)
            where = case.where[name].bool().numpy() if name in case.where else ...
            share = difference(ours[where], theirs[where])
            if not share < tolerance:
                raise _differs(
                    export, case, f"{name!r} is off by {share:.2g} of its largest value."
                )
            shares.append(share)
    return max(shares)


def difference(ours: Array, theirs: Array) -> float:
    """A NaN on either side is a difference, since such a case would prove nothing."""
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    differs = ours != theirs
    if not differs.any():
        return 0.0
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=np.finfo(np.float32).tiny)
    return float(np.abs(ours[differs] - theirs[differs]).max() / scale)


def _differs(export: Export, case: Case, how: str) -> ModelError:
    return ModelError(
        f"The converted {export.file} differs from its source on {case.name}: {how}", OWN_EXPORT
    )
