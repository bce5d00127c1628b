"""Columns of paths."""

import pandas as pd
import PIL.Image
import pytest

from onnxtransform import CastError, Image, OnnxTransformer, OnnxTransformWarning
from tests.helpers import identity


def test_a_column_without_a_readable_file_is_not_null_in_silence(tmp_path):
    PIL.Image.new("RGB", (2, 2)).save(good := str(tmp_path / "a.png"))
    step = OnnxTransformer(identity("float[N,3,2,2]"), inputs=Image("p"))
    lost = pd.DataFrame({"p": ["lost.png", None, "gone.png"]})
    with pytest.raises(CastError, match="working directory"):
        step.transform(lost[:1])
    step.set_params(handle_missing="propagate")
    with pytest.warns(OnnxTransformWarning, match="column 'p'.* 2 missing or damaged files"):
        assert step.transform(lost).isna().all(axis=None)
    result = step.transform(pd.DataFrame({"p": ["lost.png", good]}))
    assert result.isna().all(axis=1).tolist() == [True, False]
