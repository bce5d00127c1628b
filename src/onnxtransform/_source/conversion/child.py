"""Both ends of the pipe to the process that converts.

The parent writes one line of JSON, and then keeps the pipe open. So its end tells the child that
the parent has died. The child answers with a line for each stage, and one for the outcome.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from onnxtransform._core.errors import ModelError, OnnxTransformError

Report = Callable[[str], None]
COMMAND = (sys.executable, "-P", "-m", "onnxtransform._converter")
"""With -P, a file in the working folder, which may be the model's, is never imported."""
_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_LAST_LINES = 40
FREE_SPACE = "check the folder and its free space."


class Order(NamedTuple):
    source: Path
    destination: Path
    """The child deletes the folder around this one if its parent dies."""
    weights: str | None


def run_child(order: Order, name: str, report: Report) -> Any:
    """Give the child's result, or raise its error. It has ended by then, whatever happens."""
    outcome: dict[str, Any] = {}
    with (
        tempfile.TemporaryFile(dir=order.destination.parent) as log,
        subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | _ENVIRONMENT,
            bufsize=0,
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with contextlib.suppress(OSError):  # it has ended already, and its log says why
                child.stdin.write(json.dumps(order, default=str).encode() + b"\n")
            for line in child.stdout:
                if "stage" not in (event := json.loads(line)):
                    outcome = event
                    break
                report(event["stage"])
            else:
                child.wait()
        finally:
            child.kill()
        if "result" in outcome:
            return outcome["result"]
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
    error = ModelError(
        f"{name!r} cannot be converted. "
        + outcome.get("cause", f"The converting process ended with the code {child.returncode}."),
        outcome.get("hint", "it needs about three times the model's size in free memory."),
    )
    if lines and outcome.get("is_unexpected", True):
        error.add_note("\n".join(["The converting process last wrote:", *lines]))
    raise error


def serve(work: Callable[[Order, Report], Any]) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints goes to the log
    source, destination, weights = json.loads(sys.stdin.buffer.readline())
    order = Order(Path(source), Path(destination), weights)

    def leave_with_parent() -> None:
        os.read(0, 1)
        shutil.rmtree(order.destination.parent, ignore_errors=True)
        os._exit(1)

    def answer(**event: Any) -> None:
        with contextlib.suppress(OSError):  # the parent has died
            print(json.dumps(event), file=answers)

    watcher = threading.Thread(target=leave_with_parent, daemon=True)
    watcher.start()
    try:
        answer(result=work(order, lambda stage: answer(stage=stage)))
    except OnnxTransformError as error:
        answer(cause=str(error.cause), hint=str(error.hint), is_unexpected=False)
    except Exception as error:  # the libraries' errors share no base
        with contextlib.suppress(OSError):
            traceback.print_exc()
        answer(**_explained(error))
    watcher.join()


def _explained(error: BaseException) -> dict[str, str]:
    """PyTorch wraps the reason in pages about itself."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, OSError) and error.errno:
        return {"cause": f"{error}.", "hint": FREE_SPACE}
    first = str(error).strip().partition("\n")[0]
    return {
        "cause": f"{type(error).__name__}: {first}",
        "hint": "check that transformers loads the model, and upgrade torch and transformers. Or "
        "put another exporter's model.onnx into a copy of the model's folder, and pass that.",
    }
