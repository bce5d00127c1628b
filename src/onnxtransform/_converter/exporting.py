"""Write one graph with PyTorch's exporter."""

from pathlib import Path

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from onnxtransform._converter.family import Export

_OPSET = 18


class _Positional(torch.nn.Module):
    def __init__(self, export: Export) -> None:
        super().__init__()
        self.model, self._export = export.module, export

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        export = self._export
        return tuple(export.run(dict(zip(export.inputs, inputs, strict=True))).values())


def write_graph(export: Export, folder: Path) -> Path:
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
    _name_axes(program.model.graph, export)
    _forget_origins(program.model)
    path = folder / export.file
    onnx_ir.save(program.model, path, external_data=f"{path.name}.data")
    return path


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
