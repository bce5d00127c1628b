"""Record what our estimators must know of a table whose column types are not those of X."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from onnxtransform._export.fields import Field
from onnxtransform._export.pandas_na import markers_for_na
from onnxtransform._export.samples import EditableSample
from onnxtransform._export.step import Classes, PipelineStep, Result, is_sparse
from onnxtransform._export.widths import float_widths, has_no_feature_code, integer_widths
from onnxtransform._model.metadata import Metadata

_FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE


def with_feeding_rules(
    metadata: Metadata,
    root: PipelineStep,
    result: Result,
    proto: onnx.ModelProto,
    fields: Sequence[Field],
    joined: Sequence[Field],
) -> Metadata:
    """``fields`` are the columns of X, and ``joined`` those that kept branches add to it."""
    export, outputs = root.export, [each.name for each in proto.graph.output]
    if isinstance(result, Classes):  # its labels come first, and their positions may come last
        later = proto.graph.output[1:]
        outputs = [o.name for o in later if o.type.tensor_type.elem_type in _FLOATS] or outputs
    integers = {
        f.tensor for f in fields if f.dtype and f.dtype.kind in "iu" and f.place is not None
    }
    fractions = sorted(integers - metadata.missing.keys()) if has_no_feature_code(export) else []
    sample = EditableSample(root.data.sample)
    widths = float_widths(export, proto, [*fields, *joined], outputs)
    meets_thresholds = any(each.computes for each in widths.values())
    tells_sparse = "values" in export.tells_sparse or (export.tells_sparse and meets_thresholds)
    return replace(
        metadata,
        widths=(widths | integer_widths(export)) or None,
        sparse=is_sparse(export.X) if tells_sparse else None,
        pandas_na=markers_for_na(root, sample, fields, metadata.missing) or None,
        fractions=fractions or None,
    )
