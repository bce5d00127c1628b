"""Pass bfloat16 and float8 tensors in and out as float32, which NumPy and ONNX Runtime share."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto, helper

from onnxtransform._core.types import NARROW_FLOATS
from onnxtransform._model import graph as g

NARROW_TYPES = {helper.np_dtype_to_tensor_dtype(dtype) for dtype in NARROW_FLOATS}
NARROW_TYPES |= {TensorProto.INT4, TensorProto.UINT4}  # which may pass between streamed stages


def widen_boundary(graph: onnx.GraphProto, output_elements: Mapping[str, int]) -> None:
    """Add a Cast at each narrow input and output. Inputs keep their names, outputs their order."""
    inputs = [value for value in graph.input if value.type.tensor_type.elem_type in NARROW_TYPES]
    outputs = [value for value in graph.output if output_elements.get(value.name) in NARROW_TYPES]
    if not inputs and not outputs:
        return
    fresh = g.Namer(graph)
    for value in outputs:
        wide = fresh(value.name)
        graph.node.append(helper.make_node("Cast", [value.name], [wide], to=TensorProto.FLOAT))
        value.CopyFrom(helper.make_tensor_value_info(wide, TensorProto.FLOAT, None))
    for value in inputs:
        narrow, tensor = fresh(value.name), value.type.tensor_type
        g.rename_uses(graph, {value.name: narrow})
        cast = helper.make_node("Cast", [value.name], [narrow], to=tensor.elem_type)
        if tensor.elem_type == TensorProto.FLOAT8E5M2:
            cast.attribute.append(helper.make_attribute("saturate", 0))  # keeps infinity
        graph.node.insert(0, cast)
        tensor.elem_type = TensorProto.FLOAT
