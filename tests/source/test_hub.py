"""Against a small stand-in for the hub, served on loopback."""

import hashlib
import http.server
import json
import os
import threading
from urllib.parse import unquote, urlparse

import pytest

from onnxtransform import ModelError, describe
from onnxtransform._source.hub import HubFile
from tests.helpers import mlp, plain_ort, rows_of, run_python, save
from tests.language_models import END, START, LanguageModel, decode, encode
from tests.tasks.test_by_name import VECTORS, embedder, write
from tests.text_models import TABLE, hidden_states, mean_embeddings, save_encoder

OLD, NEW = "a" * 40, "b" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves <root>/<commit>/<file>. The file <root>/main names the newest commit.

    For a repository other than o/r, that file is <root>/<name>.
    """

    def do_GET(self):
        root, parts = self.server.root, unquote(urlparse(self.path).path).strip("/").split("/")
        api = parts[0] == "api"
        action, revision, *name = [*parts[4 if api else 2 :], "main", "main"][: None if api else -2]
        newest = root / {"r": "main"}.get(repo := parts[3 if api else 1], repo)
        if not newest.exists():
            return self.send_error(404)
        commit = newest.read_text() if revision == "main" else revision
        files = {
            p.relative_to(root / commit).as_posix(): p.read_bytes()
            for p in (root / commit).rglob("*.*")
        }
        if not api:
            body = files.get("/".join(name))
        elif action == "tree":
            tree = [
                {"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()}
                for n, b in files.items()
            ]
            body = json.dumps(tree).encode()
        else:
            body = json.dumps(
                {"id": "o/r", "sha": commit, "siblings": [{"rfilename": n} for n in files]}
            ).encode()
        self.send_response(404 if body is None else 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header(
            *(
                ("X-Error-Code", "EntryNotFound")
                if body is None
                else ("ETag", hashlib.sha1(body).hexdigest())
            )
        )
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def run(tmp_path):
    """Runs a script against the stand-in, with an empty cache unless it names one."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root = tmp_path
    (tmp_path / "main").write_text(OLD)
    threading.Thread(target=server.serve_forever).start()

    def run(code, cache, **variables):
        variables.update(
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HOME=str(tmp_path / cache)
        )
        imports = "import pickle, sys, sklearn; from onnxtransform import *; from tests.helpers import rows_of\n"
        return json.loads(
            run_python(imports + code, tmp_path / "saved", env={**os.environ, **variables})
        )

    yield run
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_the_revision_is_pinned_at_fit_and_external_data_comes_along(tmp_path, run):
    expected = {}
    for commit, seed in ((OLD, 0), (NEW, 5)):
        save(mlp(40, 40, 1, seed=seed), tmp_path / commit / "onnx" / "m.onnx", location="m.data")
        expected[commit] = pytest.approx(
            plain_ort(mlp(40, 40, 1, seed=seed), {"x0": rows_of(1, 40)})[0].item(), abs=1e-5
        )
    fit = "step = OnnxTransformer('hf://o/r/onnx/m.onnx', embed_model=False, backend='stream').fit(rows_of(1, 40))\n"
    show = "print([each.transform(rows_of(1, 40)).item() for each in steps])"
    assert run(
        fit + "open(sys.argv[1], 'wb').write(pickle.dumps(step)); steps = [step]\n" + show, "one"
    ) == [expected[OLD]]
    (tmp_path / "main").write_text(NEW)
    load = "step = pickle.load(open(sys.argv[1], 'rb'))\n"
    others = f"steps = [step, sklearn.clone(step), OnnxTransformer('hf://o/r@{OLD}/onnx/m.onnx')]\n"
    assert run(load + others + show, "two") == [expected[OLD], expected[NEW], expected[OLD]]


@pytest.mark.slow
def test_the_tokenizer_is_found_on_the_hub_and_then_offline(tmp_path, run):
    save_encoder(tmp_path / OLD)
    code = """
texts = [Text(0), Text(0, tokenizer='o/r'), Text(0, tokenizer='hf://o/r/tokenizer.json')]
steps = [OnnxTransformer('hf://o/r/onnx/model.onnx', inputs=t, outputs=Output('hidden', pool='mean')) for t in texts]
print([float(step.fit_transform(['a b'])[0, 0]) for step in steps])"""
    expected = pytest.approx([mean_embeddings(["a b"])[0, 0]] * 3, abs=1e-5)
    assert run(code, "cache") == expected
    assert run(code, "cache", HF_HUB_OFFLINE="1") == expected


@pytest.mark.slow
def test_by_name_fetches_only_what_it_needs_and_never_guesses_offline(tmp_path, run):
    embedder(tmp_path / OLD, {"pooling_mode": "cls"})
    (tmp_path / OLD / "model.safetensors").write_bytes(b"not needed")
    by_name = """import json
try: print(OnnxTransformer('hf://o/r').fit_transform(['a b'])[0, :1].tolist())
except ModelError as error: print(json.dumps(str(error)))"""
    partly = "OnnxTransformer('hf://o/r/onnx/model.onnx', inputs=Text(0)).fit(['a']); print(0)"
    run(partly, "cache")
    assert "cannot be fetched" in run(by_name, "cache", HF_HUB_OFFLINE="1")
    assert run(by_name, "cache") == pytest.approx([hidden_states("a b")[0, 0]], abs=1e-5)
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


@pytest.mark.slow
def test_a_conversion_takes_the_configuration_of_its_original_or_asks(tmp_path, run):
    def repository(name, card=""):
        (tmp_path / name).write_text(commit := hashlib.sha1(name.encode()).hexdigest())
        save_encoder(tmp_path / commit, VECTORS)
        (tmp_path / commit / "README.md").write_text(f"---\n{card}\n---\n")
        return write(tmp_path / commit, config={"hidden_size": 6})

    original = embedder(repository("original"), {"pooling_mode": "max"})
    write(original, sentence_bert_config={"max_seq_length": 3})
    (repository("plain") / "model.safetensors").touch()
    repository("copy", "base_model:\n- o/original")
    repository("copy_of_copy", "base_model: o/copy")
    repository("copy_of_plain", "base_model: o/plain")
    repository("no_card")
    repository("lost", "base_model: o/gone")
    repository("tuned", "base_model: o/original\nbase_model_relation: finetune")
    (repository("own_weights", "base_model: o/original") / "model.safetensors").touch()
    write(repository("other_size", "base_model: o/original"), config={"hidden_size": 7})
    code = """import json, warnings; warnings.simplefilter('ignore')
def first(name, **options):
    try: return round(float(OnnxTransformer('hf://o/' + name, **options).fit_transform(['a b'])[0, 0]), 4)
    except ModelError as error: return 'pool=' if 'pool=' in str(error) else 'max_length='
pooled = dict(inputs=Text(0), outputs=Output('last_hidden_state', pool='max'))
found = {name: first(name) for name in 'copy copy_of_copy copy_of_plain no_card lost tuned own_weights other_size'.split()}
found |= {name: first(name, **pooled) for name in ('copy/onnx/model.onnx', 'lost/onnx/model.onnx')}
found['plan'] = str(OnnxTransformer('hf://o/copy').fit(['a']).plan_)
print(json.dumps(found))"""
    cut, mean = TABLE[[2, 4, 3], 0].max(), TABLE[[2, 4, 5, 3], 0].mean()
    expected = {
        **dict.fromkeys(
            ["copy", "copy_of_copy", "copy/onnx/model.onnx"], pytest.approx(cut, abs=1e-4)
        ),
        **dict.fromkeys(["no_card", "lost", "tuned", "own_weights", "other_size"], "pool="),
        "copy_of_plain": pytest.approx(mean, abs=1e-4),
        "lost/onnx/model.onnx": "max_length=",
    }
    for variables in ({}, {"HF_HUB_OFFLINE": "1"}):
        found = run(code, "cache", **variables)
        assert f"o/original@{original.name}" in found.pop("plan")
        assert found == expected


@pytest.mark.slow
def test_a_local_tokenizer_for_a_model_on_the_hub_is_read_at_every_fit(tmp_path, run):
    save_encoder(tmp_path / OLD)
    code = """
from pathlib import Path
from pandas import DataFrame
from tests.text_models import tokenizer_json
path, lengths = Path(sys.argv[1] + '.json'), []
for special in (True, False):
    path.write_text(tokenizer_json(special=special))
    step = OnnxTransformer('hf://o/r/onnx/model.onnx', inputs=Text(0, tokenizer=path), outputs='hidden', layout='nested', cache=sys.argv[1])
    lengths.append(len(step.fit_transform(DataFrame({0: ['a b']})).iloc[0, 0]))
print(lengths)"""
    assert run(code, "cache") == [4, 2]


@pytest.mark.slow
def test_a_missing_file_is_a_model_error(tmp_path, run):
    save_encoder(tmp_path / OLD)
    code = "import json\ntry: describe('hf://o/r/typo.onnx')\nexcept ModelError as e: print(json.dumps(str(e)))"
    assert run(code, "cache").startswith("'hf://o/r/typo.onnx' cannot be fetched")


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("hf://o/r/a/m.onnx", ("o/r", None, "a/m.onnx")),
        ("hf://o/r@v1.0/m.onnx", ("o/r", "v1.0", "m.onnx")),
        ("hf://o/r@refs/pr/3/onnx/m.onnx", ("o/r", "refs/pr/3", "onnx/m.onnx")),
        ("hf://o/r@a%2Fb/m.onnx", ("o/r", "a/b", "m.onnx")),
    ],
)
def test_addresses(address, parts):
    assert HubFile.parse(address) == parts


@pytest.mark.parametrize("address", ["hf://", "hf://o/m.onnx", "hf://o/r/../m.onnx"])
def test_an_address_without_a_file_is_refused(address):
    with pytest.raises(ModelError, match="does not name a file"):
        describe(address)


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("hf://models/owner/repo/a/m.onnx", ("owner/repo", None, "a/m.onnx")),
        ("hf://datasets/owner/repo@v1/m.onnx", ("datasets/owner/repo", "v1", "m.onnx")),
        ("hf://owner/repo@refs%2Fpr%2F1/m.onnx", ("owner/repo", "refs/pr/1", "m.onnx")),
        ("hf://owner/repo@a%2Fb/m.onnx", ("owner/repo", "a/b", "m.onnx")),
    ],
)
def test_addresses_are_read_as_the_hubs_file_system_reads_them(address, parts):
    assert HubFile.parse(address) == HubFile.parse(str(HubFile.parse(address))) == parts


@pytest.mark.slow
def test_only_the_variant_is_fetched(tmp_path, run):
    for name, width in (("model", 1), ("model_q4", 2), ("model_q8", 3)):
        save(mlp(4, width), tmp_path / OLD / "onnx" / f"{name}.onnx")
    code = """import json, logging, huggingface_hub.utils
class Strict(logging.Handler):
    def emit(self, record): assert 'No files matched' not in record.getMessage()
logging.getLogger('huggingface_hub').addHandler(Strict())
def width(model, variant):
    try: return OnnxTransformer(model, variant=variant).fit_transform(rows_of(1, 4)).size
    except ModelError as error: return str(error)
print(json.dumps([width('hf://o/r', 'q4'), width('hf://o/r', 'q2')]))"""
    found, absent = run(code, "cache")
    assert found == 2 and "Its variants are 'q4', 'q8'" in absent
    assert [path.name for path in (tmp_path / "cache").rglob("*.onnx")] == ["model_q4.onnx"]
    found, absent = run(code.replace("'q2'", "'q8'"), "cache", HF_HUB_OFFLINE="1")
    assert found == 2 and "cannot be fetched" in absent


@pytest.mark.slow
def test_all_files_of_a_language_model_are_of_the_fitted_commit(tmp_path, run):
    texts = []
    for commit, seed in ((OLD, 0), (NEW, 1)):
        model = LanguageModel("text", layers=1, end_bias=-99, seed=seed)
        folder = model.save(tmp_path / commit, "two files")
        for stem, proto in (model.graphs("two files") | model.graphs("merged")).items():
            save(proto, folder / "onnx" / f"{stem}_big.onnx", location=f"{stem}_big.onnx_data")
            (folder / f"{stem}.onnx").unlink(missing_ok=True)
        texts.append(decode(model.greedy([START], 6, [*encode("why"), END])[0]))
    assert texts[0] != texts[1]
    fit = """options = {'variant': 'big', 'outputs': Generate(max_tokens=6)}
steps = [OnnxTransformer('hf://o/r', embed_model=e, **options).fit(['why']) for e in (False, True)]
open(sys.argv[1], 'wb').write(pickle.dumps(steps))
"""
    load = "steps = pickle.load(open(sys.argv[1], 'rb'))\n"
    show = "import json; print(json.dumps([each.transform(['why'])[0, 0] for each in steps]))"
    assert run(fit + show, "one") == [texts[0]] * 2
    fetched = {path.name.partition("_big")[0] for path in (tmp_path / "one").rglob("*_big.*")}
    assert fetched == {"encoder_model", "decoder_model_merged"}
    assert run(fit + show, "one", HF_HUB_OFFLINE="1") == [texts[0]] * 2
    (tmp_path / "main").write_text(NEW)
    cloned = "steps.append(sklearn.clone(steps[0]).fit(['why']))\n"
    assert run(load + cloned + show, "two") == [texts[0], *texts]
