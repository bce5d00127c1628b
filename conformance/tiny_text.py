"""Tiny vocabularies, hard texts, and a model that returns the tokens which it is fed."""

import functools
import io
import json
import warnings

import pandas as pd
import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from onnxtransform import OnnxTransformer, Text
from tests.helpers import model, save

CORPUS = [
    "The quick brown fox jumps over the lazy dog, and it's 1234 times as fast.",
    'A red cat sat on the river bank in New York; they\'ll say "hello" (twice)!',
    "Héllo wörld, naïve café. ΟΔΟΣ οδος İstanbul 東京 字 ঢাকা",
    "query: passage: which red cat is on the mat? 0 5 6 7 8 9",
]
SPECIAL = [
    *("<pad>", "<s>", "</s>", "<unk>", "<mask>", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *("<|endoftext|>", "<|startoftext|>", "<bos>", "<eos>"),
]
PLAIN_TEXTS = [
    "A red cat",
    "the quick brown fox jumps over the lazy dog " * 9 + "in New York",
    "  Héllo  wörld,\tNAÏVE cafe\u0301!\n\nit's ``12345'' ",
    "ΟΔΟΣ İstanbul 東京字 ঢাকা ﬁ ½ 🙂 a\u200bb\x07 c\u00a0d",
    "cat",
]
TEXTS = [
    *PLAIN_TEXTS,
    "a [SEP] cat [MASK]dog </s> the <mask> fox<|endoftext|>on <eos> [sep] <pad>",
    "Newword newword a<extra>b <extra> NEWWORD <extra_id_0> [BOS]",
]


@functools.cache
def sentencepiece_file():
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=file,
        vocab_size=110,
        hard_vocab_limit=False,
        minloglevel=2,
        num_threads=1,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    return file.getvalue()


def _trained(kind, splitter, **options):
    tokenizer = Tokenizer(kind)
    tokenizer.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer if isinstance(kind, models.BPE) else trainers.WordPieceTrainer
    corpus = [*CORPUS, *map(str.lower, CORPUS)]
    tokenizer.train_from_iterator(
        corpus, trainer(vocab_size=600, special_tokens=SPECIAL, show_progress=False, **options)
    )
    return tokenizer


@functools.cache
def _definition(kind, unknown_id):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    if kind == "WordPiece":
        tokenizer = _trained(models.WordPiece(unk_token="[UNK]"), pre_tokenizers.BertPreTokenizer())
    elif kind == "bytes":
        tokenizer = _trained(models.BPE(), pre_tokenizers.ByteLevel(), initial_alphabet=alphabet)
    elif kind == "word ends":
        ends = {"end_of_word_suffix": "</w>"}
        empty = models.BPE(unk_token="<|endoftext|>", **ends)
        tokenizer = _trained(empty, pre_tokenizers.ByteLevel(), initial_alphabet=alphabet, **ends)
    elif kind == "fallback":
        tokenizer = _trained(models.BPE(unk_token="<unk>"), pre_tokenizers.Metaspace())
        file = json.loads(tokenizer.to_str())
        vocabulary = file["model"]["vocab"]
        vocabulary |= {f"<0x{n:02X}>": len(vocabulary) + n for n in range(256)}
        return json.dumps(file)
    else:
        proto = sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_file())
        special = [each for each in SPECIAL if each not in ("<unk>", "[UNK]")]
        special.insert(unknown_id[1], unknown_id[0])
        pieces = [(each, 0.0) for each in special] + [(p.piece, p.score) for p in proto.pieces[3:]]
        tokenizer = Tokenizer(models.Unigram(pieces, unknown_id[1], False))
        tokenizer.add_special_tokens(special)
        tokenizer.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer.to_str()


def definition(kind, unknown=("<unk>", 3)):
    """The content of a tokenizer.json. Its stages are not those that any class builds."""
    return json.loads(_definition(kind, unknown))


def write(folder, **files):
    for name, content in files.items():
        path = folder / f"{name.replace('__', '/')}.json"
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(json.dumps(content))
    return folder


def edit(folder, name, **changes):
    path = folder / f"{name}.json"
    write(folder, **{name: (json.loads(path.read_text()) if path.exists() else {}) | changes})


def our_tokens(folder, rows, **options):
    """Give the ids and the type ids of each text or pair."""
    echo = model(
        "(int64[N,T] input_ids, int64[N,T] token_type_ids) => (ids, types) "
        "{ ids = Identity(input_ids) types = Identity(token_type_ids) }"
    )
    table = pd.DataFrame([[row] if isinstance(row, str) else row for row in rows])
    source = Text(list(table), overflow="truncate", **options)
    step = OnnxTransformer(
        save(echo, folder / "echo.onnx"), inputs=source, layout="nested", threads=1
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*truncated")
        result = step.fit_transform(table)
    return [
        (ids.tolist(), types.tolist()) for ids, types in zip(result.ids, result.types, strict=True)
    ]


def their_tokens(tokenizer, rows):
    is_padded = type(tokenizer).__name__.startswith("Siglip")
    found = tokenizer(list(rows), truncation=True, padding="max_length" if is_padded else False)
    types = found.get("token_type_ids") or [[0] * len(ids) for ids in found["input_ids"]]
    return list(zip(found["input_ids"], types, strict=True))
