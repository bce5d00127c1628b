"""Read what a model's configuration says about its inputs and outputs, as plain data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model import configs
from onnxtransform._model.pretrained.conversions import Original
from onnxtransform._model.pretrained.embedder import read_modules
from onnxtransform._model.pretrained.images import read_preprocessor
from onnxtransform._model.pretrained.places import CARD, MODULES, Places
from onnxtransform._model.pretrained.sentence import read_model_settings
from onnxtransform._model.tokenizer.definitions import is_model2vec
from onnxtransform._model.tokenizer.settings import CONFIG

_TASKS = {
    "ForSequenceClassification": "classes",
    "ForImageClassification": "classes",
    "ForImageClassificationWithTeacher": "classes",
    "ForTokenClassification": "entities",
}
SCORE_FUNCTIONS = {"Sigmoid": "sigmoid", "Softmax": "softmax", "Identity": None}
_MODEL_TYPES = ("SentenceTransformer", "CrossEncoder")
_PROBLEMS = (None, "regression", "single_label_classification", "multi_label_classification")
_CHAT_TEMPLATE = "chat_template.jinja"
_TEXT_TOWERS = ("clip", "siglip")
_USUAL_LABELS = 2  # transformers leaves out id2label where it is that of two unnamed classes


def read_pretrained(file: str, places: Places, original: Original) -> dict[str, Any]:
    """Read the configuration of the model by name whose graph is in ``file``.

    "read" lists each setting with its value and its file, for ``plan_``.
    """
    if places.remote:
        # Offline and without this list, a file that was never fetched would pass for absent.
        places.remote.listed()
    network, sentence = places.read(configs.MODEL_CONFIG), read_model_settings(original.places)
    if (kind := sentence.get("model_type", _MODEL_TYPES[0])) not in _MODEL_TYPES:
        raise configs.unsupported("model_type", kind, configs.SENTENCE_CONFIG)
    read = [("file", file, "")]
    if original.address:
        read.append(("original", original.address, f"base_model in {CARD}"))
    if prompt := sentence.get("default_prompt_name"):
        read.append(("prompt", prompt, configs.SENTENCE_CONFIG))
    architecture = str((network.get("architectures") or [""])[0])
    task = next((task for end, task in _TASKS.items() if architecture.endswith(end)), None)
    if not (found := read_modules(original.places, sentence)):
        found = (
            _classifier(task, network, sentence, original)
            if task
            else _without_modules(architecture, network, places, original)
        )
    image = read_preprocessor(places.folders)
    return {**found, "image": image, "prompt": prompt, "read": read + found["read"]}


def _without_modules(
    architecture: str, network: dict[str, Any], places: Places, original: Original
) -> dict[str, Any]:
    """Give what is known of the pooling, in case the graph has a vector for each token.

    "pooled" names the outputs that would hold the model's own, and "doubt" says why none is known.
    """
    is_tower = str(network.get("model_type")).startswith(_TEXT_TOWERS)
    pooled = ("text_embeds", *["pooler_output"] * (is_tower and "Projection" not in architecture))
    found: dict[str, Any] = {
        "task": None,
        "pool": None,
        "pooled": pooled,
        "doubt": original.doubt,
        "read": [],
    }
    if is_model2vec(network):
        apply = "normalize" if network.get("normalize") else None
        return {
            **found,
            "task": "embedding",
            "pooled": ("embeddings",),
            "apply": apply,
            "dense": (),
        }
    if is_tower or original.doubt:
        return found
    if _has_chat_template(places):
        return {
            **found,
            "doubt": "sentence-transformers would put each text into its chat template.",
        }
    if architecture.endswith("ForCausalLM") and network.get("is_causal", True):
        return {**found, "pool": "last", "because": f"the architecture {architecture}"}
    if original.is_plain:
        return {**found, "pool": "mean", "because": f"the model is published without {MODULES}"}
    return found


def _has_chat_template(places: Places) -> bool:
    places.fetch([_CHAT_TEMPLATE])
    return bool(places.find(_CHAT_TEMPLATE) or places.read(CONFIG).get("chat_template"))


def _classifier(
    task: str, network: dict[str, Any], sentence: dict[str, Any], original: Original
) -> dict[str, Any]:
    """In the result, "apply" gives the probabilities. With "raw", its scores are its logits."""
    labels = distinct_names(network.get("id2label") or _unnamed(network))
    problem, file = network.get("problem_type"), configs.MODEL_CONFIG
    if problem not in _PROBLEMS:
        raise configs.unsupported("problem_type", problem, file)
    is_independent = len(labels) == 1 or problem == "multi_label_classification"
    usual = None if problem == "regression" else "sigmoid" if is_independent else "softmax"
    function = usual
    if named := sentence.get("activation_fn"):
        file = configs.SENTENCE_CONFIG
    named = (
        named
        or (network.get("sentence_transformers") or {}).get("activation_fn")
        or network.get("sbert_ce_default_activation_function")
    )
    if named:
        name = str(named).rpartition(".")[2]
        if name not in SCORE_FUNCTIONS or not str(named).startswith("torch."):
            raise configs.unsupported("activation_fn", named, file)
        function = SCORE_FUNCTIONS[name]
    elif original.doubt and len(labels) == 1:
        raise ModelError(
            f"The model's card names an original, which may set an activation. {original.doubt}",
            "pass the path of its ONNX file, and give inputs and outputs yourself.",
        )
    return {
        "task": task,
        "labels": labels,
        "apply": function or (usual if len(labels) > 1 else None),
        "raw": not function,
        "read": [
            ("classes", short(labels), configs.MODEL_CONFIG),
            ("scores", function or "as they are", file),
        ],
    }


def _unnamed(network: dict[str, Any]) -> dict[int, str]:
    return {i: f"LABEL_{i}" for i in range(network.get("num_labels", _USUAL_LABELS))}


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
