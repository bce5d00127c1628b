"""The modules that sentence-transformers puts behind a transformer, as closed lists."""

import json
import re
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import Array
from onnxtransform._source import configs, sentence
from onnxtransform._source.places import MODULES, Places

_WEIGHTS = "model.safetensors"
POOLS = {"mean": "mean", "cls": "first", "max": "max", "lasttoken": "last"}
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
ACTIVATIONS = {"Identity": "Identity", "Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_DTYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F64": np.float64}
_EMBEDDING = "sentence_embedding"
_ON_THE_EMBEDDING = {"module_input_name": (_EMBEDDING,), "module_output_name": (None, _EMBEDDING)}
MODULE_KEYS = {
    "Pooling": configs.Keys(
        handled=("pooling_mode", *_SWITCHES, "include_prompt"),
        harmless=("embedding_dimension", "word_embedding_dimension"),
    ),
    "Dense": configs.Keys(
        handled=("activation_function", "bias"),
        harmless=("in_features", "out_features"),
        only={
            **_ON_THE_EMBEDDING,
            "use_residual": (None, False),
            **dict.fromkeys(["init_weight", "init_bias"], (None,)),
        },
    ),
    "Normalize": configs.Keys(only=_ON_THE_EMBEDDING),
    "Dropout": configs.Keys(harmless=("dropout",)),
}
# For the transformer's method and the result that it takes, the graph's outputs that hold it.
_POOLED = {
    ("forward", "pooler_output"): ("pooler_output",),
    ("forward", "text_embeds"): ("text_embeds",),
    ("get_text_features", "pooler_output"): ("text_embeds",),
}
_NUMBERED = re.compile(r"(\d+)_([A-Z][A-Za-z]+)")


def read_modules(places: Places, model: dict[str, Any]) -> dict[str, Any] | None:
    """``model`` has the model's own settings. The result is None if it is not an embedder."""
    places.check_modules()
    modules = places.modules()
    source = MODULES if modules else "the names of the folders"
    modules = modules or _numbered_folders(places)
    pooled = _pooled_tensors(places, [kind for kind, _ in modules])
    if not modules or ([kind for kind, _ in modules] == ["Transformer"] and not pooled):
        return None
    names = [kind for kind, _ in modules]
    first, *kinds = [kind for kind in names if kind != "Dropout"]
    is_static = first == "StaticEmbedding"
    later = "(Pooling )(Dense )*(Normalize )?" if not (pooled or is_static) else "(Normalize )?"
    known = is_static or first == "Transformer"
    if not known or not re.fullmatch(later, "".join(f"{kind} " for kind in kinds)):
        raise configs.unsupported("the modules", names, source)
    if model.get("truncate_dim"):
        raise configs.unsupported("truncate_dim", model["truncate_dim"], configs.SENTENCE_CONFIG)
    if folders := [folder for _, folder in modules[1:]]:
        places.fetch([configs.MODEL_CONFIG, _WEIGHTS], folders)
    found: dict[str, Any] = {
        "pool": None,
        "pooled": ("embeddings",) if is_static else pooled,
        "dense": (),
        "apply": "normalize" if "Normalize" in kinds else None,
    }
    read = [("modules", ", ".join(names), source)]
    for kind, folder in modules[1:]:
        path, file = folder / configs.MODEL_CONFIG, f"{folder.name}/{configs.MODEL_CONFIG}"
        is_needed = kind in ("Pooling", "Dense")
        settings = configs.read_object(path) if is_needed or path.is_file() else {}
        MODULE_KEYS[kind].check(settings, file)
        if kind == "Pooling":
            pool = _pool(settings, file)
            found |= {"pool": pool, "pools_prompt": settings.get("include_prompt", True)}
            read.insert(0, ("pooling", pool, file))
        elif kind == "Dense":
            found["dense"] = (*found["dense"], _dense(folder, settings, file))
    return {**found, "read": read}


def _numbered_folders(places: Places) -> list[tuple[str, Path]]:
    """Without ``modules.json``, folders such as '1_Pooling' still give the modules in order."""
    found = [(m, at) for at in places.subfolders() if (m := _NUMBERED.fullmatch(at.name))]
    homes = [at.parent for match, at in found if match[2] == "Pooling"]
    if not homes:
        return []
    home = min(homes, key=places.folders.index)
    later = sorted((int(m[1]), m[2], at) for m, at in found if at.parent == home and int(m[1]))
    if [number for number, _, _ in later] != list(range(1, len(later) + 1)):
        raise ModelError(
            f"The model has no {MODULES}, and its modules' folders are not numbered 1, 2, ...",
            f"copy {MODULES} and all folders that it lists from the original model.",
        )
    return [("Transformer", home), *((kind, at) for _, kind, at in later)]


def _pooled_tensors(places: Places, kinds: list[str]) -> tuple[str, ...]:
    """Name the graph's output, if the transformer is set to give its own pooled embedding."""
    settings, file = sentence.read_transformer_settings(places)
    scores = kinds in ([], ["Transformer"])
    task = settings.get("transformer_task", "feature-extraction")
    if task != "feature-extraction" and not (scores and task == "sequence-classification"):
        raise configs.unsupported("transformer_task", task, file)
    if not (modalities := settings.get("modality_config")):
        return ()
    if not isinstance(modalities, dict):
        raise configs.unsupported("modality_config", modalities, file)
    name = "text" if "text" in modalities else next(iter(modalities))
    entry = sentence.section(modalities, name, sentence.MODALITY_KEYS, f"modality_config of {file}")
    method, result = entry.get("method"), entry.get("method_output_name")
    usual = {"last_hidden_state": "token_embeddings", "logits": "scores" if scores else None}
    expected = _EMBEDDING if (method, str(result)) in _POOLED else usual.get(str(result))
    if not expected:
        raise configs.unsupported("method_output_name", result, f"modality_config of {file}")
    if expected != _EMBEDDING and method != "forward":
        raise configs.unsupported("method", method, f"modality_config of {file}")
    if settings.get("module_output_name") != expected:
        raise configs.unsupported("module_output_name", settings.get("module_output_name"), file)
    return _POOLED.get((str(method), str(result)), ())


def _pool(settings: dict[str, Any], file: str) -> str:
    given = settings.get("pooling_mode") or [m for k, m in _SWITCHES.items() if settings.get(k)]
    modes = given or ["mean"] if isinstance(given, list) else [given]
    if len(modes) > 1 or str(modes[0]) not in POOLS:
        raise configs.unsupported("pooling_mode", given, file)
    return POOLS[modes[0]]


def _dense(folder: Path, settings: dict[str, Any], file: str) -> tuple[int, bytes, bytes, str]:
    """Give the layer as ``Head.dense`` has it."""
    activation = str(settings.get("activation_function", "torch.nn.Tanh"))
    name = activation.rpartition(".")[2]
    if name not in ACTIVATIONS or not activation.startswith("torch."):
        raise configs.unsupported("activation_function", activation, file)
    try:
        tensors = _safetensors((folder / _WEIGHTS).read_bytes())
        weight = tensors["linear.weight"]
        bias = tensors.get("linear.bias", np.zeros(len(weight), np.float32)).reshape(len(weight))
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"A dense module cannot be read from {str(folder / _WEIGHTS)!r}: {error}",
            "save the model again with a current sentence-transformers.",
        ) from None
    return len(weight), weight.T.tobytes(), bias.tobytes(), ACTIVATIONS[name]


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
