"""A random CLIP or SigLIP, saved with its tokenizer and its image processor."""

import torch
import transformers

from conformance.tiny_text import definition, write

_SIZES = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "intermediate_size": 24,
}


def two_towers(folder, architecture, pixels=16, patch=8, **sizes):
    is_clip, sizes = architecture == "CLIPModel", _SIZES | sizes
    positions, square = 77 if is_clip else 64, {"height": pixels, "width": pixels}
    if is_clip:
        file, settings = (
            definition("word ends"),
            {"tokenizer_class": "CLIPTokenizer", "unk_token": "<unk>"},
        )
        processor = transformers.CLIPImageProcessorPil(
            size={"shortest_edge": pixels}, crop_size=square
        )
    else:  # the tokenizer of SigLIP 2
        file = definition("fallback")
        settings = {"tokenizer_class": "GemmaTokenizer", "model_input_names": ["input_ids"]}
        settings["padding_side"] = "right"
        processor = transformers.SiglipImageProcessorPil(size=square)
    write(folder, tokenizer=file, tokenizer_config={**settings, "model_max_length": positions})
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = {
        f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")
    }
    kind = getattr(transformers, architecture)
    config = kind.config_class(
        text_config={
            **sizes,
            **ids,
            "vocab_size": len(tokenizer),
            "max_position_embeddings": positions,
        },
        vision_config={**sizes, "image_size": pixels, "patch_size": patch},
    )
    torch.manual_seed(0)
    model = kind(config).eval().requires_grad_(False)
    model.logit_scale.fill_(3.5 if is_clip else 2.5)  # the configuration has only its first value
    if not is_clip:
        model.logit_bias.fill_(3)
    for each in (model, tokenizer, processor):
        each.save_pretrained(folder)
    return model
