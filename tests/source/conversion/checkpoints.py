"""Folders that pass for pretrained models, and the child process that stands in for torch."""

import json
import os
import sys
import time
from pathlib import Path

from onnxtransform._source.conversion import child, folders
from tests.helpers import model

STAND_IN = (sys.executable, str(Path(__file__).with_name("stand_in.py")))
IN_A_SCRIPT = "from tests.source.conversion.checkpoints import stand_in; stand_in(setattr)\n"


def stand_in(set_attribute):
    set_attribute(child, "COMMAND", STAND_IN)
    set_attribute(folders, "LIBRARIES", ())


def multiplier(factor):
    graph = f"(float[N,1] x) => (float[N,1] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"
    return model(graph).SerializeToString()


def checkpoint(folder, factor=2, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(multiplier(factor))
    return folder


def runs():
    """List the process ids of the children that have written their files."""
    return [int(line) for line in Path(os.environ["STAND_IN_LOG"]).read_text().split()]


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)
