"""flan-t5-small and whisper-tiny beside CTranslate2, from raw cells to text."""

import subprocess
import sys

import pandas as pd

from benchmarks import models
from benchmarks.generation.race import race
from benchmarks.harness import MIB, THREADS, report
from benchmarks.tasks import prose, speech
from onnxtransform import Generate, OnnxTransformer, Prompt, convert

FLAN, WHISPER = "google/flan-t5-small", "openai/whisper-tiny"
ASK, _NEW_TOKENS, _LIMIT, _RATE = "Summarize: ", 48, 192, 16_000


def _for_ctranslate(name):
    folder = models.CACHE / f"{name.split('/')[1]}-ctranslate2"
    if not folder.exists():
        converter = [sys.executable, "-m", "ctranslate2.converters.transformers"]
        subprocess.run([*converter, "--model", name, "--output_dir", folder], check=True)
    return str(folder)


def _ours(model, table, limit, options):
    def set_up():
        step = OnnxTransformer(
            model, **options, memory_limit=limit and limit * MIB, threads=THREADS
        ).fit(table)
        return lambda: list(step.transform(table)["text"])

    return set_up


def _translator(folder, table, precision, batch):
    import ctranslate2
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(FLAN)

    def set_up():
        model = ctranslate2.Translator(folder, compute_type=precision, intra_threads=THREADS)

        def run():
            ids = tokenizer([ASK + each for each in table["paragraph"]]).input_ids
            results = model.translate_batch(
                [*map(tokenizer.convert_ids_to_tokens, ids)],
                max_batch_size=batch,
                beam_size=1,
                max_decoding_length=_NEW_TOKENS,
            )
            written = [tokenizer.convert_tokens_to_ids(each.hypotheses[0]) for each in results]
            return tokenizer.batch_decode(written, skip_special_tokens=True)

        return run

    return set_up


def _transcriber(folder, table, precision, batch):
    """Like us, it detects each clip's language."""
    import ctranslate2
    import soundfile
    import soxr
    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    extract = processor.feature_extractor

    def set_up():
        model = ctranslate2.models.Whisper(folder, compute_type=precision, intra_threads=THREADS)

        def transcribe(paths):
            clips = (soundfile.read(path, dtype="float32") for path in paths)
            samples = [soxr.resample(*each, _RATE) for each in clips]
            features = extract(samples, sampling_rate=_RATE, return_tensors="np").input_features
            states = model.encode(ctranslate2.StorageView.from_array(features.copy()))
            prompts = [
                ["<|startoftranscript|>", each[0][0], "<|transcribe|>", "<|notimestamps|>"]
                for each in model.detect_language(states)
            ]
            written = [r.sequences_ids[0] for r in model.generate(states, prompts, beam_size=1)]
            return processor.batch_decode(written, skip_special_tokens=True)

        paths = list(table["clip"])
        starts = range(0, len(paths), batch)
        return lambda: [text for first in starts for text in transcribe(paths[first:][:batch])]

    return set_up


def _compare(title, name, table, options, peer, batches):
    small = convert(f"hf://{name}", models.CACHE / f"{name.split('/')[1]}-int8", weights="int8")
    for precision, model in (("float32", f"hf://{name}"), ("int8", small)):
        contenders = {
            "no limit": (_ours, model, table, None, options),
            f"{_LIMIT} MiB": (_ours, model, table, _LIMIT, options),
        }
        for batch in batches:
            arguments = _for_ctranslate(name), table, precision, batch
            contenders[f"CTranslate2, {batch} a batch"] = peer, *arguments
        free, limited, *peers = race(f"{title}, in {precision}", contenders, rounds=2).values()
        best = min(peers, key=lambda each: each.seconds)
        assert free.result == limited.result
        equal = sum(a.strip() == b.strip() for a, b in zip(free.result, best.result, strict=True))
        lengths = [sum(map(len, each.result)) for each in (free, best)]
        print(f"  {equal} of {len(table)} texts are equal; {lengths[0]} and {lengths[1]} letters")
        report("no limit: over CTranslate2", best.seconds / free.seconds, 1)
        report(f"{_LIMIT} MiB: over CTranslate2", best.seconds / limited.seconds, 0.8)
        report(f"{_LIMIT} MiB: peak", limited.peak, _LIMIT, " MiB", at_most=True)


def summaries():
    table = pd.DataFrame({"paragraph": prose.paragraphs(128)})
    options = {"inputs": Prompt(ASK + "{paragraph}"), "outputs": Generate(max_tokens=_NEW_TOKENS)}
    _compare("flan-t5-small: 128 summaries", FLAN, table, options, _translator, (32, 128))


def transcripts():
    _compare("whisper-tiny: 32 clips", WHISPER, speech.clips(32), {}, _transcriber, (8, 32))
