"""Greedy text in float32, beside that of transformers on each row alone."""

import pandas as pd

from benchmarks import models
from benchmarks.generation.encoder_decoders import ASK, FLAN, WHISPER
from benchmarks.tasks import prose, speech
from onnxtransform import Generate, OnnxTransformer, Prompt

_ROWS, _NEW_TOKENS = 16, 32


def _report(name, ours, theirs):
    differing = [pair for pair in zip(ours["text"], theirs, strict=True) if pair[0] != pair[1]]
    print(f"  {name:36} {len(theirs) - len(differing)} of {len(theirs)} texts are equal")
    assert not differing, differing


def _texts(name, kind, ask):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, kind).from_pretrained(name, dtype="float32")

    def write(text):
        if tokenizer.chat_template:
            turns = [{"role": "user", "content": text}]
            text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        given = tokenizer(text, return_tensors="pt")
        tokens = model.generate(**given, max_new_tokens=_NEW_TOKENS, do_sample=False)[0]
        start = 0 if model.config.is_encoder_decoder else given.input_ids.shape[1]
        return tokenizer.decode(tokens[start:], skip_special_tokens=True)

    table = pd.DataFrame({"cell": prose.paragraphs(_ROWS)})
    inputs, outputs = Prompt(ask + "{cell}"), Generate(max_tokens=_NEW_TOKENS)
    ours = OnnxTransformer(f"hf://{name}", inputs=inputs, outputs=outputs).fit_transform(table)
    _report(name, ours, [write(ask + each) for each in table["cell"]])


def _transcripts():
    import soundfile
    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def write(path):
        samples, rate = soundfile.read(path, dtype="float32")
        tokens = model.generate(**processor(samples, sampling_rate=rate, return_tensors="pt"))
        return processor.decode(tokens[0], skip_special_tokens=True)

    table = speech.clips(_ROWS, rate=16_000)
    ours = OnnxTransformer(f"hf://{WHISPER}").fit_transform(table)
    _report(WHISPER, ours, [*map(write, table["clip"])])


def agreement():
    print("Greedy text in float32, beside transformers")
    _texts(models.SMOLLM, "AutoModelForCausalLM", ASK)
    _texts("distilbert/distilgpt2", "AutoModelForCausalLM", "")
    _texts(FLAN, "AutoModelForSeq2SeqLM", ASK)
    _transcripts()
