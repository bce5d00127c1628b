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
from onnxtransform._core.extras import install_hint

Report = Callable[[str], None]
COMMAND = (sys.executable, "-P", "-m", "onnxtransform._converter")
"""With -P, a file in the working folder, which may be the model's, is never imported."""
# With a fixed seed, the same versions of the libraries write the same bytes.
_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONHASHSEED": "0"}
_LAST_LINES = 40
_MARK = "event "


class Order(NamedTuple):
    source: Path
    destination: Path
    """The child deletes the folder around this one if its parent dies."""
    weights: str | None


def unwritable(name: str, error: OSError) -> ModelError:
    return ModelError(
        f"Cannot write {name!r}: {error.strerror or error}.", "check the folder and its free space."
    )


def run_child(order: Order, name: str, report: Report) -> dict[str, Any]:
    """Give the child's result, or raise its error. It has ended by then, whatever happens."""
    outcome: dict[str, Any] = {}
    paths = os.pathsep.join(each for each in sys.path if Path(each).absolute() != Path.cwd())
    with (
        tempfile.TemporaryFile(dir=order.destination.parent) as log,
        subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": paths},
            bufsize=0,
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with contextlib.suppress(OSError):  # it has ended already, and its log says why
                child.stdin.write(json.dumps(order, default=str).encode() + b"\n")
            for line in child.stdout:
                if not line.startswith(_MARK.encode()):  # a start-up script has printed it
                    continue
                if "stage" not in (event := json.loads(line[len(_MARK) :])):
                    outcome = event
                    break
                report(event["stage"])
            else:
                child.wait()
        finally:
            child.kill()
        if "result" in outcome:
            return dict(outcome["result"])
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
    error = ModelError(
        f"{name!r} cannot be converted. "
        + outcome.get("cause", f"The converting process ended with the code {child.returncode}."),
        outcome.get("hint", "it needs 1 GiB of memory, and four times the model's size."),
    )
    if lines and outcome.get("is_unexpected", True):
        error.add_note("\n".join(["The converting process last wrote:", *lines]))
    raise error


def serve(work: Callable[[Order, Report], dict[str, Any]]) -> None:
    orders, answers = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "w", buffering=1)
    # A library that asks a question gets no answer, and whatever one prints goes to the log.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    source, destination, weights = json.loads(orders.readline())
    order = Order(Path(source), Path(destination), weights)

    def leave_with_parent() -> None:
        orders.read(1)
        shutil.rmtree(order.destination.parent, ignore_errors=True)
        os._exit(1)

    def answer(**event: Any) -> None:
        with contextlib.suppress(OSError):  # the parent has died
            print(f"\n{_MARK}{json.dumps(event)}", file=answers)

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
    watcher.join()  # if the parent has died, the folder is yet to be deleted


def _explained(error: BaseException) -> dict[str, str]:
    """PyTorch wraps the reason in pages about itself."""
    while error.__cause__:
        error = error.__cause__
    first = str(error).strip().partition("\n")[0]
    cause = f"{type(error).__name__}: {first}"
    if isinstance(error, ImportError):
        return {"cause": cause, "hint": install_hint("convert")}
    if isinstance(error, OSError) and error.errno:
        return {"cause": cause, "hint": "check the folders, their permissions and the free space."}
    return {
        "cause": cause,
        "hint": "check that transformers loads the model, and upgrade torch and transformers. Or "
        "put another exporter's model.onnx into a copy of the model's folder, and pass that.",
    }
