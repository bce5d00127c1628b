"""CLIP by name embeds a column with the tower that suits it."""

import io
import pickle
import shutil

import pandas as pd
import PIL.Image
import pytest
from sklearn.base import clone
from sklearn.preprocessing import normalize

from onnxtransform import OnnxTransformer, SchemaError, Text
from tests import zero_shot_models as tiny
from tests.helpers import assert_close

TEXTS = ["a b c", "d", "h g a a"]


@pytest.mark.parametrize("layout", ["one graph", "towers"])
def test_each_column_gets_its_tower(tmp_path, layout):
    folder, (files, embedded) = tiny.clip_folder(tmp_path / "m", layout), tiny.pictures(3)
    paths = [tmp_path / name for name in ("a.PNG", "b.png", "without a suffix")]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    opened = [PIL.Image.open(io.BytesIO(file)) for file in files]
    step = OnnxTransformer(folder, cache=tmp_path / "cache")
    for cells in (TEXTS, [*map(str, paths)], files, opened, TEXTS):
        result = (fitted := clone(step)).fit_transform(pd.DataFrame({"cell": cells}))
        assert list(result) == [f"embedding_{i}" for i in range(6)]
        expected = tiny.captions(TEXTS) if cells is TEXTS else embedded
        assert_close(result, normalize(expected) if layout == "one graph" else expected, 1e-5)
    saved = pickle.dumps(fitted)
    shutil.rmtree(folder)
    assert_close(pickle.loads(saved).transform(pd.DataFrame({"cell": TEXTS})), result, 1e-6)


@pytest.mark.parametrize(
    "cells",
    [["a b", "c.jpg"], ["https://example.org/1"], ["photos/0001"], [r"C:\my photos\a"], ["0017"]],
)
def test_a_column_that_may_be_either_is_asked_about(tmp_path, cells):
    folder, table = tiny.clip_folder(tmp_path, "towers"), pd.DataFrame({"cell": cells})
    with pytest.raises(SchemaError, match=r"(?s)unclear which 'cell'.*Text\('cell'\).*Image\("):
        OnnxTransformer(folder).fit(table)
    assert OnnxTransformer(folder, inputs=Text("cell")).fit_transform(table).shape[1] == 6


def test_a_tensor_of_the_text_tower_can_be_named(tmp_path):
    step = OnnxTransformer(tiny.clip_folder(tmp_path, "towers"), outputs="total")
    assert_close(step.fit_transform(pd.DataFrame({"t": TEXTS})), tiny.captions(TEXTS), 1e-5)
