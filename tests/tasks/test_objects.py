"""A detector's boxes lie on the objects, in the pixels of the upright picture."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import (
    CastError,
    ExecutionError,
    Image,
    Input,
    ModelError,
    Objects,
    OnnxTransformer,
    SchemaError,
)
from onnxtransform._cli.main import main
from tests.helpers import model, save
from tests.image_models import as_ultralytics, detector_folder, giving, photo, red_detr, red_yolo

WIDE, TALL = photo(64, 32, (8, 4, 40, 20)), photo(32, 64, (4, 16, 12, 60), red=204)
BOXES = [[8, 4, 40, 20]], [[4, 16, 12, 60]]


def objects(step, *cells):
    return step.fit_transform(pa.table({"photo": cells}))["objects"].to_pylist()


def boxes(rows):
    sides = "xmin", "ymin", "xmax", "ymax"
    return tuple(row and [[round(each[side], 3) for side in sides] for each in row] for row in rows)


def named(rows):
    return [[(each["label"], round(each["score"], 3)) for each in row] for row in rows]


@pytest.fixture
def yolo(tmp_path):
    return save(red_yolo(), tmp_path / "yolo" / "best.onnx").parent


@pytest.mark.parametrize("kind", ["fixed", "free", "detr", "mask", "fixed mask"])
def test_a_box_is_in_the_upright_pictures_own_pixels(kind, tmp_path):
    if kind in ("fixed", "free"):
        save(red_yolo("N,3,H,W" if kind == "free" else "1,3,32,32"), tmp_path / "m.onnx")
    else:
        mask = {"detr": "", "mask": "N,H,W", "fixed mask": "N,64,64"}[kind]
        red_detr(tmp_path, mask, size={"shortest_edge": 32, "longest_edge": 32})
    turned = [photo(64, 32, (8, 4, 40, 20), orientation=each) for each in range(1, 9)]
    found = objects(OnnxTransformer(tmp_path), TALL, *turned)
    assert boxes(found) == (BOXES[1], *[BOXES[0]] * 8)
    assert {each["label"] for row in found for each in row} == {"box"}


def test_a_picture_gets_the_same_alone_as_in_a_batch(tmp_path, backend):
    cells = [WIDE, TALL, photo(64, 32, (0, 0, 9, 9), red=180), photo(50, 50, (5, 5, 30, 45))]
    step = OnnxTransformer(red_detr(tmp_path), backend=backend)
    together = objects(step, *cells)
    assert step.plan_.alone_because is None
    alone = [step.transform(pa.table({"photo": [each]}))["objects"][0].as_py() for each in cells]
    assert together == alone


def test_a_size_or_a_crop_of_the_users_is_undone_too(tmp_path):
    cropped = OnnxTransformer(red_detr(tmp_path), inputs=Image("photo", size=16, crop=(16, 28)))
    assert boxes(objects(cropped, WIDE)) == BOXES[:1]
    larger = OnnxTransformer(red_yolo("N,3,H,W"), inputs=Image("photo", size=60), outputs=Objects())
    odd = photo(64, 32, (7, 3, 41, 21))  # which only a letterbox of 64 leaves sharp
    assert boxes(objects(larger, odd)) == ([[7, 3, 41, 21]],)


ANCHORS = np.transpose(
    [
        [8, 8, 8, 8, 0.6, 0],
        [9, 8, 8, 8, 0.9, 0],  # its intersection over union with the first is 7 / 9
        [8, 8, 8, 8, 0.1, 0.5],
        [30, 20, 8, 4, 0.3, 0],
        [20, 20, 2, 2, 0.25, 0],
    ]
)
SQUARE = photo(32, 32, (0, 0, 1, 1))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("cat", 0.9), ("box", 0.5), ("cat", 0.3)]),
        ({"overlap": 0.8, "threshold": 0.4}, [("cat", 0.9), ("cat", 0.6), ("box", 0.5)]),
        ({"threshold": 0.4, "labels": {1: "b", 0: "a"}}, [("a", 0.9), ("b", 0.5)]),
        ({"threshold": 1}, []),
    ],
)
def test_suppression_is_by_class_and_the_best_comes_first(options, expected):
    step = OnnxTransformer(as_ultralytics(giving(output0=ANCHORS)), outputs=Objects(**options))
    assert named(objects(step, SQUARE)) == [expected]


def test_a_suppressed_box_suppresses_no_other_and_boxes_end_at_the_edge():
    chain = np.transpose([[26 + step, 8, 10, 8, 0.9 - step / 10] for step in range(3)])
    step = OnnxTransformer(as_ultralytics(giving(output0=chain), ["cat"]), outputs=Objects())
    assert boxes(objects(step, SQUARE)) == ([[21, 4, 31, 12], [23, 4, 32, 12]],)


def test_no_more_than_the_300_best_of_ultralytics_stay():
    many = np.transpose([[at / 16, 8, 0.01, 1, 0.5 + at / 1000] for at in range(400)])
    step = OnnxTransformer(as_ultralytics(giving(output0=many), ["cat"]), outputs=Objects())
    (row,) = named(objects(step, SQUARE))
    assert (len(row), row[0], row[-1]) == (300, ("cat", 0.899), ("cat", 0.6))


@pytest.mark.parametrize("metadata", [{"end2end": True}, {"args": {"nms": True}}])
def test_an_export_that_suppresses_for_itself(metadata):
    rows = [[0, 8, 16, 16, 0.9, 1], [0, 8, 16, 16, 0.8, 1], [0] * 6]
    step = OnnxTransformer(as_ultralytics(giving(output0=rows), **metadata), outputs=Objects())
    found = objects(step, WIDE)
    assert (named(found), boxes(found)) == ([[("box", 0.9), ("box", 0.8)]], ([[0, 0, 32, 16]] * 2,))


def test_a_set_predictor_keeps_its_order_its_repeated_names_and_any_overlap(tmp_path):
    logits = np.log([[6, 1, 3], [1, 1, 8], [1, 8, 1], [9, 0.5, 0.5]])
    proto = giving("float[1,3,H,W] pixel_values", logits=logits, pred_boxes=[[1, 0.5, 1, 0.5]] * 4)
    folder = detector_folder(tmp_path, proto, names=["N/A", "N/A"], size=8)
    found = objects(OnnxTransformer(folder), WIDE)
    assert named(found) == [[("N/A", 0.6), ("N/A", 0.8), ("N/A", 0.9)]]
    assert boxes(found)[0][0] == [32, 8, 96, 24]
    fewer = OnnxTransformer(folder / "model.onnx", outputs=Objects(overlap=0.5, labels=["a", "b"]))
    assert named(objects(fewer, WIDE)) == [[("b", 0.8), ("a", 0.9)]]


def bare_head(module="/model.22/dfl/", first="Identity", strides=8):
    """The nodes of a YOLOv8 head without metadata. Its cell is at (2, 2), and reaches 1 around."""
    proto = model(
        f"""(float[1,3,32,32] images) => (output0) {{
        {"pixels = Mul(images, two)" if first != "Identity" else ""}
        c = Conv({"images" if first == "Identity" else "pixels"}, w, b)  r = Reshape(c, to)
        dfl = Softmax<axis=2>(r)  near = Sub(cell, dfl)  far = Add(cell, dfl)
        total = Add(near, far)  centres = Div(total, two)  sizes = Sub(far, near)
        cells = Concat<axis=1>(centres, sizes)  boxes = Mul(cells, strides)  scores = Sigmoid(r)
        output0 = Concat<axis=1>(boxes, scores) }}""",
        w=np.zeros((2, 3, 32, 32), "f"),
        b=np.float32([-9, 9]),
        to=[1, 2, 1],
        cell=np.full((1, 2, 1), 2, "f"),
        two=np.float32(2),
        strides=np.float32([[strides]]),
    )
    for node in proto.graph.node:
        for names in node.input, node.output:
            names[:] = [module + "Softmax" if name == "dfl" else name for name in names]
    return proto


def test_without_metadata_the_heads_nodes_tell_the_layout_and_classes_are_numbers(tmp_path):
    step = OnnxTransformer(save(bare_head(), tmp_path / "m.onnx").parent)
    found = objects(step, WIDE)
    assert (named(found), boxes(found)) == ([[("1", 1)]], ([[16, 0, 48, 32]],))
    assert "no file has their names" in str(step.plan_)


@pytest.mark.parametrize("other", [{"module": "/head/"}, {"first": "Mul"}, {"strides": 0.25}])
def test_a_head_that_only_looks_like_one_of_ultralytics_is_not_guessed_at(other, tmp_path):
    with pytest.raises(ModelError, match="nothing says"):
        objects(OnnxTransformer(bare_head(**other), outputs=Objects()), WIDE)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"task": "segment"}, "'segment' for task"),
        ({"head": "RTDETRDecoder"}, "for head"),
        ({"channels": 1}, "for channels"),
        ({"names": ["cat"]}, "not what its files say"),
        ({"args": "print(1)"}, "for args"),
        ({"end2end": True}, "not what its files say"),
        ({"shape": "N,3,H,W", "stride": 0}, "imgsz and stride"),
    ],
)
def test_metadata_that_is_not_implemented_or_does_not_fit_is_refused(metadata, message):
    with pytest.raises((ModelError, SchemaError), match=message):
        objects(OnnxTransformer(red_yolo(**metadata), outputs=Objects()), WIDE)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "Owlv2"}, "Owlv2ImageProcessor"),
        ({"pad_size": {"height": 64, "width": 64}}, "pad_size"),
        ({"size": {"max_height": 9, "max_width": 9}}, "for size"),
        ({"letterbox": True}, "key 'letterbox'"),
    ],
)
def test_a_processor_that_is_not_on_the_list_is_refused(settings, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        objects(OnnxTransformer(red_detr(tmp_path, **settings)), WIDE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": Objects(threshold=50)}, r"Objects\(threshold=50\).*\n.*from 0 to 1"),
        ({"outputs": Objects(overlap="0.5")}, "from 0 to 1 for overlap"),
        ({"outputs": Objects(labels="ab")}, "a list of the classes' names"),
        ({"outputs": Objects(labels=["box"])}, "filter the result"),
        ({"outputs": [Objects(), "output0"]}, "on its own"),
        ({"inputs": Image("photo", crop=32)}, "letterboxed"),
        ({"keep": "photo"}, "which column"),
    ],
)
def test_options_that_are_not_valid(options, message, yolo):
    with pytest.raises(SchemaError, match=message):
        objects(OnnxTransformer(yolo, **options), WIDE)


def test_tensors_stay_available(yolo):
    pixels = pd.DataFrame({"x": [np.zeros((3, 32, 32), "f")]})
    assert OnnxTransformer(yolo, inputs=Input("x")).fit_transform(pixels).shape == (1, 6)
    raw = OnnxTransformer(yolo / "best.onnx", inputs=Image("photo"), outputs="output0")
    stretched = raw.fit_transform(pd.DataFrame({"photo": [WIDE]}))
    assert stretched.iloc[0, :4].tolist() == [12, 12, 16, 16]


def test_nulls_damaged_files_and_empty_tables(yolo):
    cells = [WIDE, None, WIDE[:-30], SQUARE, TALL]
    step = OnnxTransformer(yolo, handle_missing="propagate", outputs=Objects(threshold=0.7))
    found = objects(step, *cells[:3], photo(8, 8, (0, 0, 4, 4), red=9), TALL)
    assert boxes(found) == (BOXES[0], None, None, [], BOXES[1])
    whole, empty = (step.transform(pa.table({"photo": cells})[:rows]) for rows in (1, 0))
    assert (empty.num_rows, empty.schema) == (0, whole.schema)
    with pytest.raises(CastError, match=r"'photo' has .* in row 2") as raised:
        step.set_params(handle_missing="error").transform(pa.table({"photo": [WIDE, *cells[:2]]}))
    assert (raised.value.column, raised.value.row) == ("photo", 2)


def test_a_picture_too_narrow_to_resize_names_its_row(tmp_path):
    with pytest.raises(CastError, match=r"too narrow to resize, in row 1"):
        objects(OnnxTransformer(red_detr(tmp_path)), WIDE, photo(200, 1, (0, 0, 1, 1)))


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("name", ["", "model.onnx"])
def test_a_pickle_needs_no_folder(fitted, name, tmp_path):
    table = pa.table({"photo": [WIDE, TALL]})
    folder = red_detr(tmp_path / "detr", "N,H,W", size=32, max_size=32)
    step = OnnxTransformer(folder / name, outputs=Objects() if name else None, embed_model=True)
    saved = pickle.dumps(step.fit(table) if fitted else step)
    shutil.rmtree(folder)
    assert boxes(pickle.loads(saved).transform(table)["objects"].to_pylist()) == BOXES


def test_the_cache_holds_objects_and_tells_thresholds_apart(yolo, tmp_path, monkeypatch):
    def cached(**options):
        step = OnnxTransformer(yolo, outputs=Objects(**options), cache=tmp_path / "cache")
        return step.fit(pa.table({"photo": [WIDE]}))

    table = pa.table({"photo": [WIDE, TALL, WIDE]})
    assert boxes(cached().transform(table)["objects"].to_pylist()) == (*BOXES, BOXES[0])
    assert boxes(cached(threshold=0.9).transform(table)["objects"].to_pylist())[1] == []
    renamed = cached(labels=["a", "b"])
    monkeypatch.setattr("onnxtransform._inputs.image.decoder.Decoder.pixels", None)
    assert named(renamed.transform(table)["objects"].to_pylist())[:2] == [[("b", 1)], [("b", 0.8)]]


def test_in_a_pipeline_and_a_lazy_table(yolo):
    frame = pd.DataFrame({"images": [WIDE, SQUARE, TALL], "id": [7, 8, 9]})
    step = OnnxTransformer(yolo, outputs={"found": Objects()}, keep="id")
    counts = FunctionTransformer(lambda table: [row[0]["ymax"] for row in table.found])
    assert make_pipeline(step, counts).fit_transform(frame) == [20, 1, 60]
    assert list(step.get_feature_names_out()) == ["id", "found"]
    lazy = step.transform(pl.from_pandas(frame).lazy()).collect()
    assert boxes(lazy["found"].to_list())[::2] == BOXES


def test_in_the_shell(yolo, tmp_path):
    pq.write_table(pa.table({"photo": [WIDE, TALL]}), source := tmp_path / "in.parquet")
    outputs = json.dumps({"Objects": {"threshold": 0.9}})
    result = tmp_path / "out.parquet"
    assert not main(["run", str(yolo), str(source), str(result), "--outputs", outputs])
    assert boxes(pq.read_table(result)["objects"].to_pylist()) == (BOXES[0], [])


def test_scores_that_are_nan_do_not_pass_for_an_empty_picture():
    broken = as_ultralytics(giving(output0=np.transpose([[8, 8, 8, 8, np.nan]])), ["cat"])
    with pytest.raises(ExecutionError, match=r"row 0.*gives NaN"):
        objects(OnnxTransformer(broken, outputs=Objects()), SQUARE)


@pytest.mark.parametrize("labels", [None, ["a", "b", "c"]])
@pytest.mark.parametrize("width", [7, 6], ids=["RT-DETR", "YOLOv10"])
def test_a_head_that_the_metadata_does_not_name_is_not_blamed_on_the_labels(width, labels):
    proto = as_ultralytics(giving(output0=np.zeros((30, width))), ["cat", "dog", "box"])
    with pytest.raises(ModelError, match="not what its files say") as caught:
        objects(OnnxTransformer(proto, outputs=Objects(labels=labels)), SQUARE)
    assert "labels" not in str(caught.value)
