"""The code in the README and the manual runs, and their links and reference are complete."""

import functools
import inspect
import logging
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import onnxtransform
from docs import api_hook
from onnxtransform._cli.main import main
from tests.helpers import ROOT, mlp, model, rows_of, save
from tests.language_models import LanguageModel

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# In these, each block goes on from the one before.
CONTINUOUS = {
    *("review-columns", "transcribe-recordings"),
    *("accelerate", "classify-images", "embed-text", "export", "faster-pipeline", "large-files"),
    *("boosters", "contributions", "feature-code", "other-libraries", "serve", "windows"),
}
# Converting it takes minutes, so a tiny model with random weights writes in its place.
LANGUAGE_MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
SLOW = {("README", 0), ("trees", 0)}  # these train a model


@functools.cache
def text_of(page):
    """The page as the site has it, with the docstrings filled in."""
    return api_hook.on_page_markdown(page.read_text("utf-8"))


def blocks_of(page):
    found = re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.S)
    return [("python", "".join(code for _, code in found))] if page.stem in CONTINUOUS else found


def marks_of(page, number, code):
    is_slow = page.stem in CONTINUOUS or (page.stem, number) in SLOW or "hf://" in code
    return [pytest.mark.slow] if is_slow else []


BLOCKS = [
    pytest.param(language, code, id=f"{page.stem}-{number}", marks=marks_of(page, number, code))
    for page in PAGES
    for number, (language, code) in enumerate(blocks_of(page))
    if language == "python" or code.startswith("onnxtransform ")
]


@pytest.fixture
def names(tmp_path, monkeypatch):
    """The files and variables that the pages take for granted."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    frame = pd.DataFrame(rows_of(5, 3), columns=["f1", "f2", "f3"])
    frame.assign(customer_id=range(5)).to_parquet("customers.parquet")
    for name in ("churn", "model", "large"):
        save(mlp(3, 2), tmp_path / f"{name}.onnx")
    linear = "(float[N,3] x) => (float[N,1] y) { y = MatMul(x, w) }"
    save(model(linear, w=rows_of(3, 1).astype("float32")), tmp_path / "linear.onnx")
    yield {"df": frame, "model": "model.onnx", "OnnxTransformer": onnxtransform.OnnxTransformer}
    logging.getLogger("onnxtransform").setLevel(logging.NOTSET)


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_a_block_runs(names, language, code):
    if "webgpu" in code:
        pytest.importorskip("onnxruntime_ep_webgpu", reason="the WebGPU plugin is not installed")
    if "espeak-ng" in code and not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not on the PATH")
    if re.search("hf://(sentence-transformers/all-MiniLM|facebook/wav2vec2)", code):  # to convert
        pytest.importorskip("torch", reason="the extra 'convert' is not installed")
    if LANGUAGE_MODEL in code and re.search("Prompt|Generate|--prompt", code):
        code = code.replace(LANGUAGE_MODEL, str(LanguageModel(positions=2048).save(Path("tiny"))))
    if language == "python":
        exec(code, names)
    else:
        assert {main(shlex.split(line)[1:]) for line in code.splitlines()} == {0}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.M)
            headings = [each.split("{#")[-1] for each in headings]  # an anchor may be given
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


@pytest.mark.parametrize("name", onnxtransform.__all__)
def test_the_reference_has_every_name_and_parameter(name):
    section = text_of(ROOT / "docs" / "api.md").split(f"\n### {name}\n")[1].split("\n### ")[0]
    own, *methods = section.split("\n#### ")
    public = getattr(onnxtransform, name)
    is_error = isinstance(public, type) and issubclass(public, Exception)
    expected = () if is_error else inspect.signature(public).parameters
    if is_error and issubclass(public, onnxtransform.OnnxTransformError):
        expected = ("row", "column")
    assert set(expected) <= set(re.findall(r"^`\**(\w+)` : ", own, re.M))
    assert {each.split("`")[1] for each in methods} == set(api_hook.methods_of(public))
