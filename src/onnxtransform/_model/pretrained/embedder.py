"""The modules that sentence-transformers puts behind a transformer."""

import json
import os
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes
import numpy as np

from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import Array
from onnxtransform._model import configs
from onnxtransform._model.hub import HubFile, is_on_hub

MODULES = "modules.json"
_WEIGHTS = "model.safetensors"
_POOLS = {"mean": "mean", "cls": "first", "max": "max", "lasttoken": "last"}
_SWITCHES = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_ACTIVATIONS = {"Identity": "Identity", "Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F64": np.float64}
_EMBEDDING = "sentence_embedding"


def read_modules(file: str, folders: list[Path], sentence: dict[str, Any]) -> dict[str, Any] | None:
    """None if there is nothing but the transformer."""
    if not (path := configs.find(folders, MODULES)):
        return None
    modules = configs.read_file(path, _listed_modules)
    kinds = [kind for kind, _ in modules]
    if kinds == ["Transformer"]:
        return None
    layers = kinds[2 : len(kinds) - (kinds[-1:] == ["Normalize"])]
    if kinds[:2] != ["Transformer", "Pooling"] or set(layers) - {"Dense"}:
        raise configs.unsupported("the modules", kinds, MODULES)
    if sentence.get("truncate_dim"):
        raise configs.unsupported("truncate_dim", sentence["truncate_dim"], configs.SENTENCE_CONFIG)
    inner = [folder for _, folder in modules[1 : 2 + len(layers)]]
    if is_on_hub(file):
        remote = HubFile.parse(file)
        above = PurePosixPath(remote.name).parents[folders.index(path.parent)]
        names = (configs.MODEL_CONFIG, _WEIGHTS)
        remote.download_any([str(above / folder / name) for folder in inner for name in names])
    pooling, *dense = (path.parent / folder for folder in inner)
    settings = _settings(pooling)
    pool, normalize = _pool(settings, f"{inner[0]}/config.json"), kinds[-1] == "Normalize"
    return {
        "task": "embedding",
        "pool": pool,
        "pools_prompt": settings.get("include_prompt", True),
        "dense": tuple(map(_dense, dense)),
        "apply": "normalize" if normalize else None,
        "read": [
            ("pooling", pool, f"{inner[0]}/config.json"),
            ("modules", ", ".join(kinds), MODULES),
        ],
    }


def _listed_modules(data: bytes) -> list[tuple[str, str]]:
    """The class and the folder of each."""
    modules = [(str(dict(m).get("type")), str(dict(m).get("path", ""))) for m in json.loads(data)]
    if any(os.path.isabs(folder) or ".." in folder for _, folder in modules):
        raise ValueError("a module lies outside the model's folder")
    own = "sentence_transformers."
    return [(kind.rpartition(".")[2] if kind.startswith(own) else kind, at) for kind, at in modules]


def _settings(folder: Path) -> dict[str, Any]:
    return configs.read_file(folder / configs.MODEL_CONFIG, lambda data: dict(json.loads(data)))


def _pool(settings: dict[str, Any], file: str) -> str:
    prefix = "pooling_mode_"
    switched = [k.removeprefix(prefix) for k, on in settings.items() if k.startswith(prefix) and on]
    given = settings.get("pooling_mode") or [_SWITCHES.get(each, each) for each in switched]
    modes = [given] if isinstance(given, str) else given or ["mean"]
    if len(modes) > 1 or modes[0] not in _POOLS:
        raise configs.unsupported("pooling_mode", given, file)
    return _POOLS[modes[0]]


def _dense(folder: Path) -> tuple[int, bytes, bytes, str]:
    """As ``Head.dense`` has it."""
    settings, file = _settings(folder), f"{folder.name}/config.json"
    activation = settings.get("activation_function", "Tanh")
    if (name := str(activation).rpartition(".")[2]) not in _ACTIVATIONS:
        raise configs.unsupported("activation_function", activation, file)
    usual = {
        "use_residual": False,
        "module_input_name": _EMBEDDING,
        "module_output_name": _EMBEDDING,
    }
    for setting, value in usual.items():
        if (settings.get(setting) or value) != value:
            raise configs.unsupported(setting, settings[setting], file)
    try:
        tensors = _safetensors((folder / _WEIGHTS).read_bytes())
        weight = tensors["linear.weight"]
        bias = tensors.get("linear.bias", np.zeros(len(weight), np.float32)).reshape(len(weight))
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"A dense module cannot be read from {str(folder / _WEIGHTS)!r}: {error}",
            "save the model again with a current sentence-transformers.",
        ) from None
    return len(weight), weight.T.tobytes(), bias.tobytes(), _ACTIVATIONS[name]


def _safetensors(data: bytes) -> dict[str, Array]:
    """The file has the length of a JSON header in 8 bytes, that header, and the tensors."""
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], _DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        .astype(np.float32)
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }
