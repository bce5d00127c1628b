"""flan-t5-small and whisper-tiny beside CTranslate2, from raw cells to text.

CTranslate2 is fastest with a batch on each thread, and not with all threads on one batch.
"""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from benchmarks import models
from benchmarks.generation.race import race
from benchmarks.harness import MIB, THREADS, report
from benchmarks.tasks import prose, speech
from onnxtransform import Generate, OnnxTransformer, Prompt, convert

FLAN, WHISPER = "google/flan-t5-small", "openai/whisper-tiny"
ASK, _NEW_TOKENS, _LIMIT, _RATE = "Summarize: ", 48, 192, 16_000
_THREADS = {"inter_threads": THREADS, "intra_threads": 1}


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
        model = ctranslate2.Translator(folder, compute_type=precision, **_THREADS)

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
    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    extract = processor.feature_extractor

    def set_up():
        model = ctranslate2.models.Whisper(folder, compute_type=precision, **_THREADS)

        def transcribe(paths):
            samples = [soundfile.read(path, dtype="float32")[0] for path in paths]
            features = extract(samples, sampling_rate=_RATE, return_tensors="np").input_features
            states = model.encode(ctranslate2.StorageView.from_array(features.copy()))
            prompts = [
                ["<|startoftranscript|>", each[0][0], "<|transcribe|>", "<|notimestamps|>"]
                for each in model.detect_language(states)
            ]
            written = [r.sequences_ids[0] for r in model.generate(states, prompts, beam_size=1)]
            return processor.batch_decode(written, skip_special_tokens=True)

        paths = list(table["clip"])
        batches = [paths[first:][:batch] for first in range(0, len(paths), batch)]
        pool = ThreadPoolExecutor(THREADS)
        return lambda: [*itertools.chain.from_iterable(pool.map(transcribe, batches))]

    return set_up


def _on_mkl(peer, *arguments):
    """On AMD's processors it would choose oneDNN, which only in float32 can be the slower."""
    os.environ["CT2_USE_MKL"] = "1"
    return peer(*arguments)


def _equal(texts, others):
    return sum(a.strip() == b.strip() for a, b in zip(texts, others, strict=True))


def _compare(title, name, table, options, peer, batches):
    small = convert(f"hf://{name}", models.CACHE / f"{name.split('/')[1]}-int8", weights="int8")
    exact = None
    for precision, model in (("float32", f"hf://{name}"), ("int8", small)):
        contenders = {
            "no limit": (_ours, model, table, None, options),
            f"{_LIMIT} MiB": (_ours, model, table, _LIMIT, options),
        }
        for batch in batches:
            arguments = _for_ctranslate(name), table, precision, batch
            contenders[f"CTranslate2, {batch} a batch"] = peer, *arguments
        if precision == "float32":
            contenders[f"CTranslate2, {batches[-1]} a batch, MKL"] = _on_mkl, peer, *arguments
        free, limited, *peers = race(f"{title}, in {precision}", contenders, rounds=2).values()
        best = min(peers, key=lambda each: each.seconds)
        assert free.result == limited.result
        exact = exact or (free.result, best.result)
        print(f"  {_equal(free.result, best.result)} of {len(table)} texts equal CTranslate2's")
        if precision != "float32":
            ours, theirs = map(_equal, (free.result, best.result), exact)
            print(f"  equal to those in float32: {ours} of ours, {theirs} of CTranslate2's")
        report("no limit: over CTranslate2", best.seconds / free.seconds, 1)
        report(f"{_LIMIT} MiB: over CTranslate2", best.seconds / limited.seconds, 0.8)
        report(f"{_LIMIT} MiB: peak", limited.peak, _LIMIT, " MiB", at_most=True)


def summaries():
    table = pd.DataFrame({"paragraph": prose.paragraphs(128)})
    options = {"inputs": Prompt(ASK + "{paragraph}"), "outputs": Generate(max_tokens=_NEW_TOKENS)}
    _compare("flan-t5-small: 128 summaries", FLAN, table, options, _translator, (8, 32, 16))


def transcripts():
    _compare("whisper-tiny: 32 clips", WHISPER, speech.clips(32, _RATE), {}, _transcriber, (1, 4))
