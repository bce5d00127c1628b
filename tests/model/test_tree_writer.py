"""The node that is written for any library's trees."""

import numpy as np
import onnx
import pytest
from onnx import helper

from onnxtransform import OnnxTransformer
from onnxtransform._model.builder import Builder
from onnxtransform._model.trees.tree import Tree
from onnxtransform._model.trees.writer import TreeWriter


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")])
def test_a_missing_value_passes_the_second_of_two_category_splits_with_equal_leaves(backend, dtype):
    tree = Tree(
        np.array([0, -1, 0, -1, -1]),
        np.zeros(5),
        np.array([1, -1, 3, -1, -1]),
        np.array([2, -1, 4, -1, -1]),
        np.array([False, False, True, False, False]),
        np.array([[0], [7], [0], [7], [9]], float),
        categories={0: [1], 2: [2]},
    )
    proto = onnx.ModelProto(ir_version=9)
    proto.graph.name, add = "trees", Builder(proto.graph, 20)
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    proto.graph.input.append(helper.make_tensor_value_info("x", kind, ["N", 1]))
    sums = TreeWriter(add, lambda *_: "x").sums([tree, tree], dtype)
    proto.graph.output.append(
        helper.make_tensor_value_info(sums, onnx.TensorProto.DOUBLE, ["N", 1])
    )
    for domain, version in {"": 20, **add.domains}.items():
        proto.opset_import.add(domain=domain, version=version)
    x = np.array([[1], [2], [3], [np.nan]], dtype)
    step = OnnxTransformer(proto, backend=backend).fit(x)
    assert ("Trees" in step.plan_.native) == (backend == "auto")
    assert step.transform(x).ravel().tolist() == [14, 14, 18, 14]
