"""Decoders in int4, beside llama.cpp and onnxruntime-genai."""

import functools
import json
import os
import re
from typing import Literal

import numpy as np
import pyarrow as pa

from benchmarks import models
from benchmarks.generation import genai, llama
from benchmarks.generation.race import race
from benchmarks.generation.work import Work
from benchmarks.harness import MIB, THREADS, report
from benchmarks.tasks import prose
from onnxtransform import Generate, OnnxTransformer, Prompt

_GENAI_ROWS = 16


def _endless(model, words):
    """Give a folder whose model has no end token, with the first words of SmolLM2's tokenizer."""
    folder = model.parent.with_name(model.parent.name + "-endless")
    if not folder.exists():
        folder.mkdir()
        for file in [model, *model.parent.glob("*.data"), *model.parent.glob("weights")]:
            os.link(file, folder / file.name)
        tokenizer = json.loads(models.downloaded(models.SMOLLM, "tokenizer.json").read_bytes())
        bpe = tokenizer["model"]
        bpe["vocab"] = {word: token for word, token in bpe["vocab"].items() if token < words}
        bpe["merges"] = [each for each in bpe["merges"] if each.replace(" ", "") in bpe["vocab"]]
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        (folder / "generation_config.json").write_text('{"eos_token_id": null}')
    return folder


def ours(folder, work, limit):
    """A prompt is made of words that are one token each."""
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    words = {i: " " + w[1:] for w, i in vocabulary.items() if re.fullmatch("Ġ[a-z]{3,}", w)}
    shared, rows = work.token_ids(list(words))
    template, *cells = ("".join(map(words.get, each)) for each in (shared, *rows))
    table = pa.table({"own": cells})

    def set_up():
        step = OnnxTransformer(
            folder,
            inputs=Prompt(template + "{own}", chat=False),
            outputs=Generate(max_tokens=work.new),
            memory_limit=limit and limit * MIB,
            threads=THREADS,
        ).fit(table)

        def run():
            result = step.transform(table)
            assert not any(result["complete"].to_pylist())
            return result["text"].to_pylist()

        return run

    return set_up


def _llamas(path, work, lives):
    return {
        f"llama.cpp, {live} live{', flash' * flash}": (llama.contender, path, work, live, flash)
        for live in lives
        for flash in (True, False)
    }


def _fastest(results, start):
    return min(each.seconds for name, each in results.items() if name.startswith(start))


def _report_limit(results, name, limit, target):
    report(f"{name}: peak", results[name].peak, limit, " MiB", at_most=True)
    report(f"{name}: over llama.cpp", _fastest(results, "llama") / results[name].seconds, target)


def table():
    model, work = models.smollm("int4"), Work(rows=256, shared=128, own=32, new=32)
    folder, few = _endless(model, 49_152), work._replace(rows=_GENAI_ROWS)
    results = race(
        "SmolLM2-135M in int4: 256 rows of 128 shared tokens, 32 own and 32 new",
        {
            "no limit": (ours, folder, work, None),
            "128 MiB": (ours, folder, work, 128),
            **_llamas(models.smollm_gguf(), work, (16, 32)),
            **{
                f"genai, {_GENAI_ROWS} rows, {how}": (genai.contender, model.parent, few, batch)
                for how, batch in {"in one batch": 16, "rewinding": None}.items()
            },
        },
        rounds=2,
    )
    assert results["no limit"].result == results["128 MiB"].result
    seconds = results["no limit"].seconds
    report("no limit: over llama.cpp", _fastest(results, "llama") / seconds, 1.7)
    report("no limit: over genai", _fastest(results, "genai") * work.rows / few.rows / seconds, 8)
    _report_limit(results, "128 MiB", 128, 1.2)


def one_row():
    work = Work(rows=1, shared=0, own=8, new=64)
    contenders = {"no limit": (ours, _endless(models.smollm("int4"), 49_152), work, None)}
    contenders |= _llamas(models.smollm_gguf(), work, (1,))
    results = race("SmolLM2-135M in int4: one row, 64 new tokens", contenders, rounds=7)
    report("over llama.cpp", _fastest(results, "llama") / results["no limit"].seconds, 0.9)


def _records(rows, forces):
    from onnxtransform._tasks.generation.fields.guides import Guides

    Guides._forces = forces
    table = pa.table({"text": prose.sentences(rows)})
    fields = {"topic": Literal["syntax", "types", "errors"], "names_a_keyword": bool}
    step = OnnxTransformer(
        models.smollm("int4").parent,
        inputs=Prompt("Describe this sentence from Python's manual: {text}"),
        outputs=Generate(fields | {"difficulty": Literal["easy", "hard"]}),
        threads=THREADS,
    )
    return lambda: functools.partial(step.fit(table).transform, table)


def records():
    for rows in (1, 64):
        results = race(
            f"SmolLM2-135M in int4: a record of three fields for {rows} rows",
            {"forced": (_records, rows, True), "not forced": (_records, rows, False)},
            rounds=3,
        )
        forced, free = results.values()
        assert forced.result.equals(free.result)
        report("over our speed without forced tokens", free.seconds / forced.seconds, 1.5)


def mistral():
    work = Work(rows=32, shared=0, own=32, new=16)
    contenders = {"512 MiB": (ours, _endless(models.mistral_int4(), 32_000), work, 512)}
    contenders["llama.cpp, 32 live"] = llama.contender, models.mistral_gguf(), work, 32, True
    results = race("Mistral-7B's shape in int4: 32 rows of 32 tokens and 16 new", contenders, 1)
    assert len(np.unique(results["512 MiB"].result)) > 1
    _report_limit(results, "512 MiB", 512, 1)
