"""Tiny random models of transformers, saved as ``save_pretrained`` saves them."""

import torch
import transformers

from conformance.tiny_text import definition, write

_SIZES = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "intermediate_size": 24,
    "max_position_embeddings": 40,
    "initializer_range": 0.5,
}
_BART_SIZES = {
    **dict.fromkeys(["decoder_ffn_dim", "encoder_ffn_dim"], 24),
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "init_std": 0.5,
}


def checkpoint(folder, architecture, **options):
    """Give the model, which is also saved with a tokenizer of its kind."""
    kind = getattr(transformers, architecture)
    is_bytes = architecture.startswith(("Bart", "Roberta"))
    write(
        folder,
        tokenizer=definition("bytes" if is_bytes else "WordPiece"),
        tokenizer_config={
            "tokenizer_class": "RobertaTokenizer" if is_bytes else "BertTokenizer",
            "model_max_length": 32,
        },
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    if architecture.startswith("Bart"):
        ids |= {"eos_token_id": tokenizer.eos_token_id, **_BART_SIZES}
    torch.manual_seed(0)
    model = kind(kind.config_class(**_SIZES | ids | options)).eval()
    model.save_pretrained(folder)
    return model
