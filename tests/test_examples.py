"""Each example checks its own results. Two download models from Hugging Face."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["text_features", "image_features", "predictors", "export_pipeline"]
)
def test_the_example_runs_on_both_backends(name):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / f"{name}.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert [line.split(":")[0] for line in done.stdout.splitlines()] == ["ort", "stream"]
