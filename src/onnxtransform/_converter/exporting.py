"""Write one graph with PyTorch's exporter."""

from pathlib import Path
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from onnxtransform._converter.family import Export
from onnxtransform._converter.texts import LONGEST
from onnxtransform._core.errors import ModelError
from onnxtransform._source.conversion.child import unwritable

_OPSET = 18


class _Positional(torch.nn.Module):
    def __init__(self, export: Export) -> None:
        super().__init__()
        self.model, self._export = export.module, export

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        export = self._export
        return tuple(export.run(dict(zip(export.inputs, inputs, strict=True))).values())


def write_graph(export: Export, folder: Path, positions: int | None = None) -> Path:
    """``positions`` is the number of tokens that the source takes, if it says so."""
    free = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in export.inputs.values())
    program = torch.onnx.export(
        _Positional(export).eval(),
        # The tracer takes one tensor that is passed twice for one input.
        tuple(export.example[name].clone() for name in export.inputs),
        dynamic_shapes=(free,),
        input_names=list(export.inputs),
        output_names=list(export.outputs),
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    _check_lengths(program.exported_program, export, positions)
    _name_axes(program.model.graph, export)
    _forget_origins(program.model)
    path = folder / export.file
    try:
        onnx_ir.save(program.model, path, external_data=f"{path.name}.data")
    except OSError as error:
        raise unwritable(export.file, error) from None
    return path


def _check_lengths(program: Any, export: Export, positions: int | None) -> None:
    """The tracer follows one side of a branch on a size, and the graph keeps no trace of that.

    The long case shows such a branch, unless it lies further out.
    """
    for size in program.range_constraints.values():
        # A bound just below the last position comes from slicing a table of them.
        if positions and LONGEST <= size.upper < positions - 2:
            raise ModelError(
                f"The model computes in another way beyond {size.upper} tokens, which one graph "
                f"such as {export.file} cannot follow.",
                f"set max_position_embeddings to {size.upper} in a copy of its config.json.",
            )


def _name_axes(graph: onnx_ir.Graph, export: Export) -> None:
    """The tracer numbers its sizes, and may keep two numbers for sizes that are one."""
    names = {
        str(value.shape[axis]): name
        for value, axes in zip(graph.inputs, export.inputs.values(), strict=True)
        for axis, name in axes.items()
    }
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is not None:
            sizes = [n if isinstance(n, int) else names.get(str(n)) for n in value.shape]
            value.shape = onnx_ir.Shape(sizes)
    for node in graph.all_nodes():
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = value.type = None


def _forget_origins(model: onnx_ir.Model) -> None:
    """Each node and value notes the Python that it came from, with this machine's paths."""
    ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    made = (value for node in graph.all_nodes() for value in node.outputs)
    for value in (*graph.inputs, *graph.initializers.values(), *made):
        value.metadata_props.clear()
