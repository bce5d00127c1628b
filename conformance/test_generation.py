"""Generated text against transformers' ``generate``, and the closed list against its settings."""

import json
import operator
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from transformers import GenerationConfig

from onnxtransform import Generate, OnnxTransformer, Prompt
from onnxtransform._tasks.generation.configuration import KEYS, Saved
from onnxtransform._tasks.generation.sampling import chances
from onnxtransform._tasks.generation.texts import cleaned_up
from tests.language_models import END

TEXTS = ["the other one", "a", "1 2 1 2 1 2 1", "then, in the end"]
MOST = 14
PAIRS = ("T5ForConditionalGeneration", "BartForConditionalGeneration")


def test_each_setting_of_transformers_is_on_the_closed_list():
    assert [key for key in vars(GenerationConfig()) if key not in KEYS] == []


def test_no_default_of_transformers_is_refused_or_changes_a_rule():
    defaults = {**vars(GenerationConfig()), **GenerationConfig._get_default_generation_params()}
    saved, bare = Saved(defaults, "file", None, ""), Saved({}, "file", None, "")
    saved.check(is_asked=False, samples=True)
    assert saved.rules(5, 1, 0) == bare.rules(5, 1, 0)


def theirs(model, tokenizer, config, text):
    """Give the new tokens. A tie that rounding could decide would make the test worthless."""
    fed = tokenizer(text, return_tensors="pt")
    options = {"max_new_tokens": MOST, "do_sample": False, "num_beams": 1}
    options |= {"output_scores": True, "return_dict_in_generate": True}
    found = model.generate(**fed, generation_config=config, **options)
    best = torch.cat(found.scores).topk(2).values
    assert ((best[:, 0] - best[:, 1] > 1e-4) | (best[:, 0] == 0)).all()  # a forced token has 0
    return found.sequences[0, -len(found.scores) :].tolist()


def settings_for(case, plain):
    """They name tokens that the model writes without them, so that each changes a text."""
    first, short, longest = plain[0], plain[TEXTS.index("a")], max(plain, key=len)
    early_end = {"eos_token_id": [END, longest[2]]}
    return {
        "plain": {},
        "ends": early_end,
        "penalty": {"repetition_penalty": 3.0, "suppress_tokens": [first[0]]},
        "reward": {"repetition_penalty": 0.3, "no_repeat_ngram_size": 2},
        "bad words": {"bad_words_ids": [[END], longest[1:3], [first[0]]]},
        "min length": {**early_end, "min_length": 14},
        "min new tokens": {**early_end, "min_new_tokens": 6, "min_length": 100},
        "forced": {"forced_bos_token_id": 70, "forced_eos_token_id": [80, 75]},
        "first": {"begin_suppress_tokens": first[:1]},
        "second": {"forced_bos_token_id": short[0], "begin_suppress_tokens": short[1:2]},
        "prompt": {"encoder_no_repeat_ngram_size": 1, "repetition_penalty": 0.2},
    }[case]


CASES = ["plain", "ends", "penalty", "reward", "bad words", "min length", "min new tokens"]
CASES += ["forced", "first", "second", "prompt"]
WITHOUT_EFFECT = {("min new tokens", "min_length"), ("second", "forced_bos_token_id")}


@pytest.mark.parametrize("architecture", ["GPT2LMHeadModel", *PAIRS])
@pytest.mark.parametrize("case", CASES)
def test_greedy_text_is_that_of_transformers(generator, tmp_path, architecture, case, plain={}):  # noqa: B006
    model, tokenizer, folder = generator(architecture)
    own = json.loads((folder / "generation_config.json").read_text())

    def under(settings):
        config = GenerationConfig(**own | settings)
        return (theirs(model, tokenizer, config, text) for text in TEXTS)

    if architecture not in plain:
        plain[architecture] = [*under({})]
    expected = [*under(settings := settings_for(case, plain[architecture]))]
    for key in settings if architecture == "GPT2LMHeadModel" else ():
        others = under({name: value for name, value in settings.items() if name != key})
        assert (case, key) in WITHOUT_EFFECT or any(map(operator.ne, others, expected)), key

    path = shutil.copytree(folder, tmp_path / "model") / "generation_config.json"
    path.write_text(json.dumps(own | settings))
    step = OnnxTransformer(path.parent, outputs=Generate(max_tokens=MOST))
    found = step.transform(pd.DataFrame({"t": TEXTS}))
    assert list(found.text) == [tokenizer.decode(new, skip_special_tokens=True) for new in expected]
    assert all(found.complete[[len(new) < MOST for new in expected]])


@pytest.mark.parametrize(
    ("file", "length"),
    [("config.json", {"max_length": 9}), ("generation_config.json", {"max_new_tokens": 5})],
)
def test_without_generate_the_files_alone_decide(generator, tmp_path, file, length):
    model, tokenizer, converted = generator("BartForConditionalGeneration")
    model.save_pretrained(folder := shutil.copytree(converted, tmp_path / "model"))
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    settings = json.loads((folder / file).read_text()) | length | {"no_repeat_ngram_size": 1}
    (folder / file).write_text(json.dumps(settings))
    model = type(model).from_pretrained(folder)
    written = [model.generate(**tokenizer(text, return_tensors="pt"))[0] for text in TEXTS]
    found = OnnxTransformer(folder).transform(pd.DataFrame({"t": TEXTS}))
    assert list(found.text) == tokenizer.batch_decode(written, skip_special_tokens=True)


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_a_chat_gets_the_answer_of_transformers(generator, backend):
    model, tokenizer, folder = generator("LlamaForCausalLM")
    prompt, asked = Prompt("Say {t}", system="Be brief."), Generate(max_tokens=MOST)
    step = OnnxTransformer(folder, inputs=prompt, outputs=asked, backend=backend)
    for text, found in zip(TEXTS, step.transform(pd.DataFrame({"t": TEXTS})).text, strict=True):
        turns = {"system": "Be brief.", "user": f"Say {text}"}
        chat = [{"role": role, "content": content} for role, content in turns.items()]
        whole = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        new = theirs(model, tokenizer, model.generation_config, whole)
        assert found == tokenizer.decode(new, skip_special_tokens=True)


@pytest.mark.parametrize(
    "settings",
    [{}, {"top_k": 0}, {"top_k": 7, "top_p": 0.9}, {"top_k": 0, "top_p": 0.6, "min_p": 0.2}],
)
@pytest.mark.parametrize("temperature", [0.4, 1.0, 2.5])
def test_tokens_are_sampled_from_the_distribution_of_transformers(generator, settings, temperature):
    model = generator("GPT2LMHeadModel").model
    options = {"do_sample": True, "temperature": temperature, "max_new_tokens": 1, **settings}
    options |= {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
    found = model.generate(torch.tensor([[40, 41, 42]]), **options)
    expected = found.scores[0][0].softmax(-1).numpy()
    rules = Saved(settings, "file", None, "").rules(1, temperature, 0)
    places, weights = chances(found.logits[0][0].numpy(), rules)
    assert places.tolist() == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose(weights / weights.sum(), expected[places], rtol=1e-4)


def test_spaces_are_cleaned_up_as_by_transformers():
    parts = [" ", "'", "n't", "'m", "'s", "'ve", "'re", ".", ",", "?", "!", "a"]
    for chosen in np.random.default_rng(0).choice(parts + [" "] * 6, (500, 10)):
        text = "".join(chosen)
        expected = transformers.PreTrainedTokenizerBase.clean_up_tokenization(None, text)
        assert cleaned_up(text) == expected
