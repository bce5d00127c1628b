"""Tiny random decoders and encoder-decoders of transformers, and their conversions."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from filelock import FileLock

from onnxtransform._converter.converting import convert_folder
from tests.language_models import END, END_OF_TEXT, PIECES, START, LanguageModel

_DECODER = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
}
_GROUPED = _DECODER | {"intermediate_size": 96, "num_key_value_heads": 2}
_PAIR = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "init_std": 0.5,
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 24),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
}
CONFIGS = {
    "GPT2LMHeadModel": _DECODER,
    "LlamaForCausalLM": _GROUPED | {"tie_word_embeddings": True},
    "MistralForCausalLM": _GROUPED | {"sliding_window": 5},
    "MambaForCausalLM": {"hidden_size": 16, "num_hidden_layers": 1},
    "T5ForConditionalGeneration": {
        "d_model": 16,
        "d_kv": 6,
        "d_ff": 24,
        "num_layers": 1,
        "num_heads": 2,
    },
    "BartForConditionalGeneration": _PAIR
    | {"max_position_embeddings": 256, "forced_eos_token_id": END},
    "WhisperForConditionalGeneration": _PAIR
    | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 40},
}


class Generator(NamedTuple):
    model: Any
    tokenizer: Any
    folder: Path
    """The conversion. Tests share it, so copy it before changing a file."""


def saved(folder, architecture):
    """Its tokenizer is that of ``tests.language_models``. Only Llama has the chat template."""
    side = "text" if architecture.startswith(("T5", "Bart")) else None
    LanguageModel(side, positions=256).save_tokenizer(folder, architecture.startswith("Llama"))
    kind = getattr(transformers, architecture)
    ids = {"pad": END_OF_TEXT, "bos": START, "eos": END, "decoder_start": START}
    settings = {f"{name}_token_id": each for name, each in ids.items()} | CONFIGS[architecture]
    torch.manual_seed(0)
    kind(kind.config_class(vocab_size=len(PIECES), **settings)).save_pretrained(folder)
    return folder


def generator_in(store, architecture):
    """Processes that share the ``store`` convert each architecture once."""
    source, folder, done = (
        store / architecture / name for name in ("source", "onnx files", "done")
    )
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(store / architecture / "lock"):
        if not done.exists():
            convert_folder(saved(source, architecture), folder)
            done.touch()
    model = getattr(transformers, architecture).from_pretrained(source).requires_grad_(False)
    return Generator(model, transformers.AutoTokenizer.from_pretrained(source), folder)
