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
from onnxtransform._source.places import MODULES

_HEADS = {
    "ForSequenceClassification": ("logits",),
    "ForTokenClassification": ("logits",),
    "ForQuestionAnswering": ("start_logits", "end_logits"),
}
_VECTORS, _POOLED = "last_hidden_state", "pooler_output"


def _head(checkpoint: Checkpoint) -> str:
    """An embedder has none, whatever the model that it was trained from had."""
    if len(checkpoint.places.modules()) > 1:
        return ""
    return next((head for head in _HEADS if checkpoint.architecture.endswith(head)), "")


def _takes(checkpoint: Checkpoint) -> bool:
    name = modeling_auto.MODEL_MAPPING_NAMES.get(checkpoint.model_type)
    kind = getattr(transformers, name, None) if isinstance(name, str) else None
    return kind is not None and kind.main_input_name == "input_ids"


def _exports(checkpoint: Checkpoint) -> Iterator[Export]:
    head = _head(checkpoint)
    if head:
        model, outputs = checkpoint.load(getattr(transformers, f"AutoModel{head}")), _HEADS[head]
    else:
        model, outputs = _bare(checkpoint)
    tokenizer, takes = checkpoint.tokenizer, inspect.signature(model.forward).parameters
    names = ["input_ids", "attention_mask"]
    if "token_type_ids" in takes and "token_type_ids" in tokenizer.model_input_names:
        names.append("token_type_ids")
    options = {"use_cache": False} if "use_cache" in takes else {}

    def forward(**feeds: Any) -> Tensors:
        return dict(model(**feeds, **options, return_dict=True))

    longest = longest_row(model, tokenizer)
    if head == "ForSequenceClassification" and model.config.is_encoder_decoder:
        yield by_last_end(model, tokenizer, longest)
        return
    by_token = () if head == "ForSequenceClassification" else {*outputs} - {_POOLED}
    yield Export(
        module=model,
        forward=forward,
        inputs=dict.fromkeys(names, TOKEN_AXES),
        outputs=outputs,
        example=text_example(tokenizer, names, longest),
        cases=text_cases(tokenizer, names, longest, pairs=bool(head), by_token=[*by_token]),
    )


def _bare(checkpoint: Checkpoint) -> tuple[Any, tuple[str, ...]]:
    """The pooler is written only for an embedder that uses it. Most were never trained."""
    uses_pooler = bool(checkpoint.places.find(MODULES)) and any(
        _POOLED in path.read_text("utf-8")
        for path in checkpoint.folder.glob("sentence_*_config.json")
    )
    model = checkpoint.load(transformers.AutoModel, unused=() if uses_pooler else ("pooler.",))
    return model, (_VECTORS, _POOLED) if uses_pooler else (_VECTORS,)


FAMILY = Family(_takes, _exports)
