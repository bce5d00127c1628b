"""Read what a model's configuration says about its inputs and outputs, as plain data."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model import configs
from onnxtransform._model.hub import HubFile, is_on_hub
from onnxtransform._model.pretrained.embedder import MODULES, read_modules
from onnxtransform._model.pretrained.images import PREPROCESSOR, read_preprocessor

_TASKS = {
    "ForSequenceClassification": "classes",
    "ForImageClassification": "classes",
    "ForImageClassificationWithTeacher": "classes",
    "ForTokenClassification": "entities",
}
_SCORE_FUNCTIONS = {"Sigmoid": "sigmoid", "Identity": None}
_USUAL_LABELS = 2  # transformers leaves out id2label where it is that of two unnamed classes


def read_pretrained(source: Any, file: str) -> dict[str, Any]:
    """For the folder or repository ``source``, whose model is ``file``.

    "read" lists each setting with its value and its file, for ``plan_``.
    """
    names = [configs.MODEL_CONFIG, MODULES, PREPROCESSOR, configs.SENTENCE_CONFIG]
    folders = configs.folders_of(file, names, configs.MODEL_LEVELS)
    if is_on_hub(file):
        # Offline and without this list, a file that was never fetched would pass for absent.
        HubFile.parse(file).listed()
    is_top = folders[0].name == Path(os.path.abspath(os.path.expanduser(source))).name
    if is_top and configs.find(folders[:1], configs.MODEL_CONFIG):
        folders = folders[:1]
    network, sentence = (configs.read_settings(folders, names[i]) for i in (0, 3))
    found: dict[str, Any] = {"task": None, "read": [("file", file, "")]}
    found["image"] = read_preprocessor(folders)
    found["prompt"] = sentence.get("default_prompt_name")
    if found["prompt"]:
        found["read"].append(("prompt", found["prompt"], configs.SENTENCE_CONFIG))
    architecture = str((network.get("architectures") or [""])[0])
    task = next((task for end, task in _TASKS.items() if architecture.endswith(end)), None)
    if modules := read_modules(file, folders, sentence):
        return {**found, **modules, "read": found["read"] + modules["read"]}
    if task:
        labels = distinct_names(network.get("id2label") or _unnamed(network))
        function = _function(network, sentence, len(labels))
        found["read"] += [
            ("classes", short(labels), configs.MODEL_CONFIG),
            ("scores", function or "as they are", configs.MODEL_CONFIG),
        ]
        found |= {"task": task, "labels": labels, "apply": function}
    return found


def _unnamed(network: dict[str, Any]) -> dict[int, str]:
    return {i: f"LABEL_{i}" for i in range(network.get("num_labels", _USUAL_LABELS))}


def _function(network: dict[str, Any], sentence: dict[str, Any], count: int) -> str | None:
    """What turns the logits into scores."""
    named = (
        sentence.get("activation_fn")
        or (network.get("sentence_transformers") or {}).get("activation_fn")
        or network.get("sbert_ce_default_activation_function")
    )
    if named and count == 1:
        if (name := str(named).rpartition(".")[2]) not in _SCORE_FUNCTIONS:
            raise configs.unsupported("activation_fn", named, configs.MODEL_CONFIG)
        return _SCORE_FUNCTIONS[name]
    problem = network.get("problem_type")
    if problem == "regression":
        return None
    return "sigmoid" if count == 1 or problem == "multi_label_classification" else "softmax"


def distinct_names(by_position: Mapping[Any, Any]) -> list[Any]:
    """In order. A name that has come before gets its position added, as in 'crane (517)'."""
    names = {str(position): name for position, name in dict(by_position).items()}
    if names.keys() != set(map(str, range(len(by_position)))):
        raise ModelError(
            f"The classes {short(by_position)} are not numbered 0, 1, 2, ...",
            "give a name for each position of the model's scores.",
        )
    seen, result = Counter[Any](), []
    for position in range(len(names)):
        name = names[str(position)]
        result.append(f"{name} ({position})" if seen[name] and isinstance(name, str) else name)
        seen[name] += 1
    return result
