"""Tiny detectors: some find the red rectangle in their pixels, and others give fixed tensors."""

import io
import json

import numpy as np
import onnx
import PIL.Image

from tests.helpers import model, save

# `box` is the centre and the size in pixels, `sides` the input's, and `red` the strongest red.
_FIND_RED = """
    r = Gather<axis=1>(pixels, zero)  g = Gather<axis=1>(pixels, one)  lead = Sub(r, g)
    red = ReduceMax(lead, both)  limit = Mul(red, half)  is_red = Greater(lead, limit)
    marks = Cast<to=1>(is_red)
    across = ReduceMax<keepdims=0>(marks, rows)  down = ReduceMax<keepdims=0>(marks, columns)
    x0 = ArgMax<axis=1>(across)  x1 = ArgMax<axis=1, select_last_index=1>(across)
    y0 = ArgMax<axis=1>(down)  y1 = ArgMax<axis=1, select_last_index=1>(down)
    low = Concat<axis=1>(x0, y0)  last = Concat<axis=1>(x1, y1)  high = Add(last, one)
    size = Sub(high, low)  total = Add(high, low)  twice = Add(size, size)
    doubled = Concat<axis=1>(total, twice)  floats = Cast<to=1>(doubled)  box = Mul(floats, half)
    shape = Shape(pixels)  order = Gather(shape, xyxy)  sides = Cast<to=1>(order)
"""
_CONSTANTS = {
    "zero": 0,
    "one": 1,
    "half": np.float32(0.5),
    "both": [1, 2],
    "rows": [1],
    "columns": [2],
    "xyxy": [3, 2, 3, 2],
}


def as_ultralytics(proto, names=("cat", "box"), **metadata):
    own = {"author": "Ultralytics", "task": "detect", "names": dict(enumerate(names))}
    own |= {"stride": 8, "imgsz": [32, 32], **metadata}
    onnx.helper.set_model_props(proto, {key: str(value) for key, value in own.items()})
    return proto


def red_yolo(shape="N,3,32,32", **metadata):
    """Its one anchor is of the class 'box', with the strength of the red as its score."""
    body = f"""(float[{shape}] images) => (output0) {{ pixels = Identity(images) {_FIND_RED}
        column = Unsqueeze(box, columns)  none = Sub(red, red)
        output0 = Concat<axis=1>(column, none, red) }}"""
    return as_ultralytics(model(body, **_CONSTANTS), **metadata)


def red_detr(folder, mask="", **settings):
    """Its one query is a 'box'. A mask of another value than 1 would move it."""
    inputs = "float[N,3,H,W] pixel_values" + f", int64[{mask}] pixel_mask" * bool(mask)
    factor = "m = Cast<to=1>(pixel_mask) k = ReduceMin(m, both)" if mask else "k = Div(half, half)"
    body = f"""({inputs}) => (logits, pred_boxes) {{ pixels = Identity(pixel_values) {_FIND_RED}
        shares = Div(box, sides)  query = Unsqueeze(shares, rows)  {factor}
        pred_boxes = Mul(query, k)  logits = Mul(red, classes) }}"""
    proto = model(body, **_CONSTANTS, classes=np.float32([0, 9, 0]))
    size = {"shortest_edge": 32, "longest_edge": 48}
    return detector_folder(folder, proto, **{"size": size, "do_normalize": False, **settings})


def detector_folder(folder, proto, names=("cat", "box"), family="Detr", **settings):
    save(proto, folder / "model.onnx")
    config = {"architectures": [f"{family}ForObjectDetection"], "id2label": dict(enumerate(names))}
    (folder / "config.json").write_text(json.dumps(config))
    processor = {"image_processor_type": f"{family}ImageProcessor", **settings}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def giving(source="float[1,3,32,32] images", **tensors):
    """A model that gives these tensors for any picture."""
    nodes = " ".join(f"{name} = Add({name}_value, none)" for name in tensors)
    body = f"""({source}) => ({", ".join(tensors)}) {{
        least = ReduceMin<keepdims=0>({source.split()[-1]}) none = Sub(least, least) {nodes} }}"""
    return model(body, **{f"{name}_value": np.float32([each]) for name, each in tensors.items()})


def photo(width, height, box, red=255, orientation=1):
    """A PNG that shows a red rectangle on black once it is turned as its EXIF says."""
    image, exif = PIL.Image.new("RGB", (width, height)), PIL.Image.Exif()
    image.paste((red, 0, 0), box)
    turn = PIL.Image.Transpose
    undo = {2: turn.FLIP_LEFT_RIGHT, 3: turn.ROTATE_180, 4: turn.FLIP_TOP_BOTTOM}
    undo |= {5: turn.TRANSPOSE, 6: turn.ROTATE_90, 7: turn.TRANSVERSE, 8: turn.ROTATE_270}
    exif[0x0112] = orientation
    image = image.transpose(undo[orientation]) if orientation in undo else image
    image.save(file := io.BytesIO(), "PNG", exif=exif)
    return file.getvalue()
