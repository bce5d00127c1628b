"""A child process that converts without torch. Its "weights" are an ONNX file already.

The key 'does' of config.json says what goes wrong. Each run adds its process id to runs.log.
"""

import errno
import json
import os
import shutil
import time

from onnxtransform._core.errors import ModelError
from onnxtransform._source.conversion.child import serve


def work(order, report):
    does = json.loads((order.source / "config.json").read_text()).get("does")
    report("loading")
    print("a library chatters")
    for path in order.source.glob("*.json"):
        shutil.copyfile(path, order.destination / path.name)
    weights = order.source / os.environ.get("STAND_IN_WEIGHTS", "model.safetensors")
    shutil.copyfile(weights, order.destination / "model.onnx")
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        print(os.getpid(), file=log)
    report("checking model.onnx")
    if does == "die":
        os._exit(9)
    elif does == "fill the disk":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    elif does == "differ":
        raise ModelError("It differs.", "export it yourself.")
    elif does == "raise":
        raise RuntimeError("Pages about the exporter") from KeyError("the reason")
    elif does == "see a change":
        weights.write_bytes(b"trained further")
    while does == "wait" and not (order.source / "go").exists():
        time.sleep(0.01)
    return {"differences": {"model.onnx": 0.0}}


if __name__ == "__main__":
    serve(work)
