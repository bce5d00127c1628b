import pickle
import shutil

import numpy as np
import pytest

from onnxtransform import ModelError, OnnxTransformer, TensorType, describe
from tests.helpers import assert_close, model, plain_ort, rows_of, weights

CONV, LINE, DENSE = weights(16, 3, 3, 3), weights(8, 16, 3), weights(112, 300)
CODES = np.arange(300).astype(np.uint8)
FILES = {
    "c_2E_w_nhwc.bin": CONV.transpose(0, 2, 3, 1),
    "line_nchw.bin": LINE,
    "flat.bin": np.array([0, 16, 16]),
    "one.bin": np.float32([1]),
    "dense.bin": DENSE.astype(np.float16),
    "bias.bin": CODES,
}
TEXT = """\
/c:Conv*input:my_5F_image(0,3,4,4);c_2E_w_nchw.bin(float32:16,3,3,3);*output:_2F_c_2F_out(0,16,4,4)*pads:1,1,1,1
size:Mul*input:flat.bin(int64:3);one.bin(float32:1)*output:size(3)
r:Reshape*input:_2F_c_2F_out(0,16,4,4);size(3)*output:r(0,16,16)
l:Conv*input:r(0,16,16);line_nchw.bin(float32:8,16,3,1)*output:l(0,8,14)*kernel_shape:3
f:Flatten*input:l(0,8,14)*output:f()*axis:1
g:Gemm*input:f();dense.bin(float16:112,300);bias.bin(uint8[0.5,3]:300)*output:out_2E_0(0,300)*alpha:1.0;transB:1
"""
X = rows_of(5, 3, 4, 4)
SAME = model(
    "(float[N,3,4,4] x) => (y, c) { c = Conv<pads=[1,1,1,1]>(x, w) r = Reshape(c, s) l = Conv(r, v) f = Flatten(l) y = Gemm(f, d, b) }",
    w=CONV,
    s=[0, 16, 16],
    v=LINE,
    d=DENSE.astype(np.float16).astype(np.float32),
    b=(CODES - np.float32(3)) * np.float32(0.5),
)


def folder(path, text=TEXT):
    path.mkdir(exist_ok=True)
    for name, values in FILES.items():
        (path / name).write_bytes(values.tobytes())
    (path / "model.txt").write_bytes(text.encode())
    return path / "model.txt"


@pytest.mark.parametrize(
    "text", [TEXT, "\ufeff" + TEXT.replace("\n", " \r\n\r\n")], ids=["clean", "windows"]
)
def test_a_folder_opens_like_any_model(tmp_path, backend, text):
    path = folder(tmp_path, text)
    assert describe(path).inputs == {"my_image": TensorType(np.float32, (None, 3, 4, 4))}
    assert list(describe(path).outputs) == ["out.0"]
    for name, expected in zip(["out.0", "/c/out"], plain_ort(SAME, {"x": X}), strict=True):
        assert_close(OnnxTransformer(path, outputs=name, backend=backend).transform(X), expected)


def test_a_pickle_carries_the_folder(tmp_path):
    saved = pickle.dumps(OnnxTransformer(folder(tmp_path / "m")).fit(X))
    shutil.rmtree(tmp_path / "m")
    assert_close(pickle.loads(saved).transform(X), plain_ort(SAME, {"x": X})[0])


def test_an_input_used_as_indices_is_int64(tmp_path):
    path = folder(tmp_path, "g:Gather*input:dense.bin(float16:112,300);ids(0,2)*output:e(0,2,300)")
    assert describe(path).inputs["ids"].dtype == np.int64
    assert_close(
        OnnxTransformer(path).transform(np.array([[5, 7]])), FILES["dense.bin"][[5, 7]].astype("f")
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("r:Reshape*input", "r:Reshape input", "Line 3"),
        ("Flatten", "Flutten", "Line 5"),
        ("axis:1", "axes:1", "no attribute 'axes'"),
        ("float16:112", "float16:113", "should hold 67800 bytes"),
        ("float16:", "float8:", "unknown type"),
        ("dense.bin", "../dense.bin", "outside its folder"),
        ("bias.bin", "gone.bin", "gone.bin"),
    ],
)
def test_a_fault_names_its_line_or_file(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        describe(folder(tmp_path, TEXT.replace(old, new)))
