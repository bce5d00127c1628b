import io
import pickle
import socket
import struct

import numpy as np
import pandas as pd
import PIL.Image
import pytest

from onnxtransform import CastError, Image, MemoryLimitError, OnnxTransformer, Output, SchemaError
from tests.helpers import assert_close, columns, identity, run_python, save

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
BYTES = identity("uint8[N,H,W,3]")


def encoded(image=PIXELS, format="PNG", **options):
    buffer = io.BytesIO()
    (PIL.Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        buffer, format, **options
    )
    return buffer.getvalue()


def decode(cells, proto=BYTES, step=None, **options):
    step = OnnxTransformer(proto, inputs=Image("i", **options), layout="nested", **step or {})
    return step.fit_transform(pd.DataFrame({"i": pd.Series(cells, dtype=object)})).y.tolist()


@pytest.mark.parametrize("form", ["path", "bytes", "struct"])
def test_paths_and_bytes_are_scaled_into_the_inputs_layout(tmp_path, table, backend, form):
    (path := tmp_path / "é 1.png").write_bytes(encoded())
    cell = {"path": str(path), "bytes": encoded(), "struct": {"bytes": encoded(), "path": "x"}}[
        form
    ]
    source = Image("i", mean=[0.1, 0.2, 0.3], std=0.5)
    step = OnnxTransformer(
        identity("float[N,3,4,6]"), inputs=source, layout="nested", backend=backend
    )
    step = pickle.loads(pickle.dumps(step.fit(table({"i": [cell]}))))
    result = columns(step.transform(table({"i": [cell] * 3})))["y"]
    assert_close(result, [((PIXELS / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(2, 0, 1)] * 3, 1e-6)


def test_grey_alpha_palette_and_16_bit_files():
    grey = PIXELS[..., 0]
    palette = PIL.Image.fromarray(np.array([[0, 1]], np.uint8), "P")
    palette.putpalette([9, 8, 7, 1, 2, 3])
    cases = [
        (encoded(grey), np.dstack([grey] * 3)),
        (encoded(grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        (encoded(np.dstack([PIXELS, grey])), PIXELS),
        (encoded(palette, transparency=b"\x80\xff"), [[[9, 8, 7], [1, 2, 3]]]),
        (encoded(PIL.Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "TIFF"), [[[0, 255, 255]]]),
    ]
    for result, (_, expected) in zip(decode([data for data, _ in cases]), cases, strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation_comes_first(format, orientation, turns):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    (result,) = decode([encoded(format=format, exif=exif, lossless=True)])
    np.testing.assert_array_equal(result, np.rot90(PIXELS, turns))


def test_the_shorter_side_is_resized_and_the_centre_cropped():
    resized = np.asarray(PIL.Image.fromarray(PIXELS).resize((12, 8), PIL.Image.BICUBIC))
    (result,) = decode([encoded()], identity("uint8[N,6,6,3]"), size=8, crop=6, resample="bicubic")
    np.testing.assert_array_equal(result, resized[1:7, 3:9])
    (result,) = decode([encoded()], identity("uint8[N,8,12,3]"), resample="bicubic")
    np.testing.assert_array_equal(result, resized)


@pytest.mark.parametrize(
    ("kind", "channels", "expected"),
    [
        ("uint8[N,C,H,W]", "BGR", PIXELS[..., ::-1].transpose(2, 0, 1)),
        ("uint8[1,H,W,channels]", "RGB", PIXELS),
        ("uint8[3,H,W]", "RGB", PIXELS.transpose(2, 0, 1)),
        ("uint8[N,4,6]", "L", np.asarray(PIL.Image.fromarray(PIXELS).convert("L"))),
        ("uint8[N,1,4,6]", "L", np.asarray(PIL.Image.fromarray(PIXELS).convert("L"))[None]),
    ],
)
def test_layouts(kind, channels, expected):
    for result in decode([encoded()] * 2, identity(kind), channels=channels):
        np.testing.assert_array_equal(result, expected)


def test_images_of_different_sizes_are_pooled_each_over_its_own_pixels(backend):
    images = [PIXELS, PIXELS[:2], PIXELS[::-1]]
    step = OnnxTransformer(
        BYTES, inputs=Image(0), outputs=Output("y", pool="mean"), backend=backend
    )
    assert_close(
        step.fit_transform([*map(encoded, images)]), [each.mean((0, 1)) for each in images]
    )


NOISE = encoded(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), "JPEG")


@pytest.mark.parametrize("kind", ["uint8[N,H,W,3]", "uint8[N,4,6,3]"])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (b"not an image", "no known image format"),
        (NOISE[:-900], "truncated"),
        ("no/such/file.png", "where there is no file"),
        (".", "the folder"),
        (None, "a null"),
    ],
    ids=["garbage", "truncated", "absent", "folder", "null"],
)
def test_a_bad_image_names_its_row_or_gives_null(backend, kind, cell, message):
    cells = [encoded(), encoded(), encoded(), cell, encoded()]
    with pytest.raises(CastError, match=f"'i' has .*{message}.* in row 3"):
        decode(cells, identity(kind), {"backend": backend})
    result = decode(cells, identity(kind), {"backend": backend, "handle_missing": "propagate"})
    assert [each is None for each in result] == [False, False, False, True, False]
    np.testing.assert_array_equal(result[4], PIXELS)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("size", "options"),
    [((10_000, 10_000), {}), ((20_000, 20_000), {}), ((1, 60_000), {"size": 256})],
)
def test_a_decompression_bomb_is_refused(size, options):
    with pytest.raises(CastError, match=r"decompression bomb.* in row 1"):
        decode([encoded(), encoded(PIL.Image.new("1", size))], **options)


def test_a_url_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(CastError, match=r"the URL .* in row 0.*\nHint: download"):
            decode([f"http://127.0.0.1:{server.getsockname()[1]}/a.png"])
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("float[N,1,4,4]", {}, "channels='L'"),
        ("float[N,3,4,4]", {"size": 8}, r"crop=\(4, 4\)"),
        ("float[N,3,4,4]", {"size": (4, 5)}, r"\(4, 4\)"),
        ("float[N,3,4,4]", {"mean": [1, 2]}, "3 of them"),
        ("float[N,3,4,4]", {"std": 0}, "not 0"),
        ("float[N,3,4,4]", {"crop": 2.5}, "positive integer"),
        ("uint8[N,3,4,4]", {"mean": 0.5}, "plain pixels"),
        ("float[N,12]", {}, "height, width and channels"),
    ],
)
def test_options_that_do_not_suit_the_input(kind, options, message):
    with pytest.raises(SchemaError, match=message):
        decode([encoded()], identity(kind), **options)


def test_an_image_of_another_shape_is_not_squeezed_in():
    with pytest.raises(CastError, match="comes to 4 by 6 in row 0"):
        decode([encoded()], identity("float[N,3,4,4]"), size=4)


def test_a_photo_too_large_for_the_limit_is_refused_before_it_is_decoded():
    photo = encoded(PIL.Image.new("RGB", (4000, 3000)), "JPEG")
    with pytest.raises(MemoryLimitError, match="Decoding the largest image takes 96"):
        decode([photo], identity("float[N,3,8,8]"), {"memory_limit": "64MiB"})


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_images(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded(PIL.Image.new("RGB", (320, 240)), "JPEG"))
    save(identity("float[N,3,224,224]"), tmp_path / "m.onnx")
    code = """
        import sys
        from benchmarks.harness import memory_meter
        from onnxtransform import Image, OnnxTransformer, Output
        import PIL.Image
        PIL.Image.init()
        peak = memory_meter()
        step = OnnxTransformer(sys.argv[1] + "/m.onnx", inputs=Image(0), outputs=Output("y", pool="max"), memory_limit="64MiB")
        step.fit_transform([sys.argv[1] + "/a.jpg"] * 1500)
        print(peak())
    """
    assert float(run_python(code, tmp_path)) < 64  # decoded at once they would take 860 MiB


def tiff(bits, photometric, data, width):
    tags = {
        256: width,
        257: 1,
        258: bits,
        259: 1,
        262: photometric,
        273: 8,
        277: 1,
        278: 1,
        279: len(data),
    }
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


@pytest.mark.parametrize(
    "file",
    [
        tiff(12, 1, bytes.fromhex("000400800fff"), 4),
        tiff(16, 0, struct.pack("<4H", 0xFFFF, 0xBFFF, 0x7FFF, 0), 4),
        b"P5 4 1 65535\n" + struct.pack(">4H", 0, 0x4000, 0x8000, 0xFFFF),
        b"P5 4 1 1023\n" + struct.pack(">4H", 0, 256, 512, 1023),
    ],
    ids=["12-bit TIFF", "white is zero", "16-bit PGM", "10-bit PGM"],
)
def test_deep_grey_looks_as_in_a_viewer(file):
    step = OnnxTransformer(identity("uint8[N,1,1,4]"), inputs=Image(0, channels="L"))
    assert step.fit_transform([file]).tolist() == [[0, 64, 128, 255]]
