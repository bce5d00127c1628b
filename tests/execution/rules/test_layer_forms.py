"""The forms of DeBERTa, Phi-3, CLIP and wav2vec2 on the native step, against ONNX Runtime."""

import onnx
import pyarrow as pa
import pytest
from onnxruntime.quantization import quantize_dynamic

from onnxtransform import ExecutionError, OnnxTransformer, Output
from onnxtransform._execution.transformer.matrices import Activation
from onnxtransform._execution.transformer.patterns import probes
from tests.encoder_forms import Convolved, Disentangled, Folded, Fused, QuickGelu
from tests.execution.rules.test_layers import (
    alone,
    assert_rows_close,
    is_all_native,
    layout_of,
    scored,
)
from tests.helpers import assert_close, plain_ort, rows_of


def slowly(encoder):
    return pytest.param(encoder, marks=pytest.mark.slow)


def name_of(encoder):
    own = {n: v for n, v in vars(encoder).items() if v != getattr(type(encoder), n)}
    return f"{type(encoder).__name__}{own}"


@pytest.mark.parametrize(
    "encoder",
    [
        Folded(layers=1, masks_folded=True),
        Disentangled(distances="behind an If"),
        Disentangled(layers=1, terms="queries", table="stored", zeroes_masked=True),
        slowly(Disentangled(terms="keys", norm="written out")),
        slowly(Fused()),
        Fused(layers=1, rotated=8, groups=2, causal=True),
        slowly(QuickGelu(slope=1.5)),
    ],
    ids=name_of,
)
def test_each_form(encoder):
    proto = encoder.model()
    expected = alone(proto)
    step, results = scored(proto)
    assert is_all_native(step), step.plan_.not_native
    assert_rows_close(results, expected)
    last = scored(proto, Output("y", pool="last"), batch_size=3, memory_limit="24MiB")[1]
    assert_rows_close(last, [each[-1] for each in expected])


@pytest.mark.parametrize(
    "encoder",
    [
        Disentangled(layers=1, distances="of each head"),
        Disentangled(layers=1, distances="turned in long rows"),
        Fused(layers=1, rotated=8, rest_of="another tensor"),
    ],
    ids=name_of,
)
def test_a_near_miss_keeps_its_values(encoder):
    proto = encoder.model()
    step, results = scored(proto, batch_size=1)
    assert step.plan_.in_ort
    assert_rows_close(results, alone(proto))


def test_quick_gelu_joins_its_matrix_multiplication():
    proto = QuickGelu(layers=1).model()
    step, results = scored(proto)
    assert (Activation.QUICK_GELU,) in [m.sizes for m in layout_of(step).computed if m.linear]
    assert_rows_close(results, alone(proto))


@pytest.mark.slow
def test_a_quantized_table_keeps_the_scale_of_all_its_rows(tmp_path):
    quantize_dynamic(Disentangled(layers=1).model(), tmp_path / "int8.onnx", per_channel=False)
    proto, table = onnx.load(tmp_path / "int8.onnx"), pa.table({"ids": [[3, 4, 5], [9, 1]]})
    step, results = scored(proto, table=table)
    assert is_all_native(step), step.plan_.not_native
    assert_rows_close(results, scored(proto, table=table, backend="ort", batch_size=1)[1], 1e-4)


def test_a_distance_beyond_the_table_is_an_error():
    with pytest.raises(ExecutionError, match="relative position is out of its table's bounds"):
        scored(Disentangled(layers=1, farthest=50).model())


@pytest.mark.parametrize(
    ("encoder", "shapes"),
    [
        (Convolved(positions=6), [(3, 8, 12), (3, 13, 9)]),
        (Convolved(), [(3, 8, 12), (3, 20, 4)]),
        (Convolved(shape=("N", "L")), [(200,), (1234,), (40,)]),
    ],
    ids=["one size of image", "any image", "waveform"],
)
def test_tokens_from_a_convolution_at_other_sizes_than_in_fit(encoder, shapes):
    proto, batches = encoder.model(), [rows_of(2, *shape) for shape in shapes]
    tables = [pa.table({"x": [row.tolist() for row in each]}) for each in batches]
    step = OnnxTransformer(proto, backend="stream", layout="nested").fit(tables[0])
    assert step.plan_.native["Layers"] == 1
    for table, x in zip(tables, batches, strict=True):
        assert_close(step.transform(table)[0].to_pylist(), plain_ort(proto, {"x": x})[0], 1e-5)


def test_layers_that_were_read_for_one_number_of_tokens_refuse_another(monkeypatch):
    monkeypatch.setattr(probes, "_RESIZINGS", probes._RESIZINGS[-1:])
    fitted, other = (pa.table({"x": rows_of(2, 3, 8, width).tolist()}) for width in (12, 16))
    step = OnnxTransformer(Convolved().model(), backend="stream", layout="nested").fit(fitted)
    with pytest.raises(ExecutionError, match="were read for"):
        step.transform(other)
