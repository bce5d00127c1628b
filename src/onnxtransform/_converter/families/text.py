"""Text encoders, bare or with a head that classifies texts or tokens, or finds answers."""

import inspect
from collections.abc import Iterator
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.families.last_end import by_last_end
from onnxtransform._converter.family import Export, Family, Tensors
from onnxtransform._converter.texts import TOKEN_AXES, longest_row, text_cases, text_example
from onnxtransform._source import configs
from onnxtransform._source.sentence import read_transformer_settings, section

_OF_TEXTS = "ForSequenceClassification"
_HEADS = {
    _OF_TEXTS: ("logits",),
    "ForTokenClassification": ("logits",),
    "ForQuestionAnswering": ("start_logits", "end_logits"),
}
# These have no head, or one that served only to train the encoder.
_BARE = ("Model", "ForMaskedLM", "ForPreTraining")
_VECTORS, _POOLED = "last_hidden_state", "pooler_output"
# sentence-transformers loads the network with these options, which could make it another one.
_LOADING_SECTIONS = ("model_kwargs", "model_args", "config_kwargs", "config_args")
_LOADING_KEYS = configs.Keys(
    harmless=("trust_remote_code", "attn_implementation", "dtype", "torch_dtype", "device_map")
)


def _is_embedder(checkpoint: Checkpoint) -> bool:
    """Then it has no head, whatever the model that it was trained from had."""
    return len(checkpoint.places.modules()) > 1


def _head(checkpoint: Checkpoint) -> str:
    heads = (head for head in _HEADS if checkpoint.architecture.endswith(head))
    return "" if _is_embedder(checkpoint) else next(heads, "")


def _takes(checkpoint: Checkpoint) -> bool:
    """Any other head would be dropped without a word."""
    name = modeling_auto.MODEL_MAPPING_NAMES.get(checkpoint.model_type)
    kind = getattr(transformers, name, None) if isinstance(name, str) else None
    is_bare = not checkpoint.architecture or checkpoint.architecture.endswith(_BARE)
    is_bare &= not checkpoint.architecture.endswith(("HeadModel", "HeadsModel"))
    is_known = is_bare or _is_embedder(checkpoint) or bool(_head(checkpoint))
    return kind is not None and kind.main_input_name == "input_ids" and is_known


def _exports(checkpoint: Checkpoint) -> Iterator[Export]:
    settings, file = read_transformer_settings(checkpoint.places)
    for key in _LOADING_SECTIONS:
        section(settings, key, _LOADING_KEYS, file)
    tokenizer, head = checkpoint.tokenizer, _head(checkpoint)
    if head:
        model, outputs = checkpoint.load(getattr(transformers, f"AutoModel{head}")), _HEADS[head]
    else:
        model, outputs = _encoder(checkpoint, settings)
    longest = longest_row(model, tokenizer)
    if head == _OF_TEXTS and model.config.is_encoder_decoder:
        yield by_last_end(model, tokenizer, longest)
        return
    takes, names = inspect.signature(model.forward).parameters, ["input_ids", "attention_mask"]
    if "token_type_ids" in takes and "token_type_ids" in tokenizer.model_input_names:
        names.append("token_type_ids")
    options = {"use_cache": False} if "use_cache" in takes else {}

    def forward(**feeds: Any) -> Tensors:
        return dict(model(**feeds, **options, return_dict=True))

    by_token = [name for name in outputs if name != _POOLED and head != _OF_TEXTS]
    yield Export(
        module=model,
        forward=forward,
        inputs=dict.fromkeys(names, TOKEN_AXES),
        outputs=outputs,
        example=text_example(tokenizer, names, longest),
        cases=text_cases(tokenizer, names, longest, pairs=bool(head), by_token=by_token),
    )


def _encoder(checkpoint: Checkpoint, settings: dict[str, Any]) -> tuple[Any, tuple[str, ...]]:
    """The pooler is written only for an embedder that uses it. Most were never trained."""
    text = (settings.get("modality_config") or {}).get("text", {})
    uses_pooler = text.get("method_output_name") == _POOLED
    # Of T5 and its kin, sentence-transformers takes only the encoder.
    name = modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES.get(checkpoint.model_type, "")
    kind = getattr(transformers, name if name.endswith("EncoderModel") else "AutoModel")
    model = checkpoint.load(kind, unused=() if uses_pooler else ("pooler.",))
    return model, (_VECTORS, _POOLED) if uses_pooler else (_VECTORS,)


FAMILY = Family(_takes, _exports)
