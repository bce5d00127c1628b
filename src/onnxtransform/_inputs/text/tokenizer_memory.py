"""Estimate a tokenizer's memory from its definition, without parsing or loading that.

The factors were measured with tokenizers 0.23 and 1.0, on WordPiece, BPE and Unigram vocabularies
of 30,000 to 250,000 tokens. ``python -m benchmarks.memory`` holds them against the measured peak.
"""

import functools
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from onnxtransform._core.byte_sizes import KIB, MIB
from onnxtransform._core.extras import import_extra

# The peak of loading grows with the definition's strings. Unigram also keeps a tree, which has a
# hash table for each distinct prefix of a token. Later the word cache fills what loading freed.
_STRING_BYTES, _CHARACTER_BYTES, _PREFIX_BYTES = 150, 40, 330
_LEAST_BYTES = 4 * MIB
# BPE keeps its merges as numbers, and frees their strings. The other models free next to nothing.
_FREED_SHARE, _WORD_CACHE_BYTES = 0.5, 4 * MIB
# These two differ before version 1 of the library, and from then on.
_LIBRARY_BYTES = {False: 12 * MIB, True: 8 * MIB}
_PER_ENCODED_BYTE = {False: 600, True: 100}  # for a text in which each byte is a token
_BLOCK = 64 * KIB
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_STRING_OR_START = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_SCORED_TOKEN = re.compile(r'"\s*,\s*-?\d[\d.eE+-]*\s*\]')
_HASHED_BYTES, _SAMPLED_BITS = 48, 4
_WIDEST_CHARACTER = 4
_LONGEST_TOKEN = 4096  # a longer string is a normalizer's table


def _is_version_1() -> bool:
    return hasattr(import_extra("tokenizers", "text"), "CompiledTokenizer")


def encoding_bytes(text_bytes: int) -> int:
    """Give the memory that the library takes to encode a text of this size at once."""
    return _PER_ENCODED_BYTE[_is_version_1()] * text_bytes


def bytes_of_definition(definition: str) -> int:
    """Estimate the tokenizer's peak memory, together with its definition, which is kept."""
    return sys.getsizeof(definition) + _loaded_bytes(strings_in(blocks_of(definition)))


def bytes_freed_after_loading(definition: str) -> int:
    """Give the part of that peak which goes back to the system once the heap is trimmed."""
    if not has_merges(definition):
        return 0
    vocabulary = _loaded_bytes(strings_in(blocks_of(definition))) - _LIBRARY_BYTES[_is_version_1()]
    return max(int(_FREED_SHARE * vocabulary) - _WORD_CACHE_BYTES, 0)


def has_merges(definition: str) -> bool:
    return bool(re.search(r'(?<!\\)"merges"\s*:\s*\[', definition))


def bytes_of_file(path: Path) -> int:
    """Estimate the peak memory for a ``tokenizer.json``, or a file with a token on each line."""
    with path.open(encoding="utf-8", errors="replace") as file:
        blocks = iter(functools.partial(file.read, _BLOCK), "")
        if path.suffix != ".txt":
            return _WIDEST_CHARACTER * path.stat().st_size + _loaded_bytes(strings_in(blocks))
        lines = ((block.split("\n"), False) for block in blocks)
        return 2 * _WIDEST_CHARACTER * path.stat().st_size + _loaded_bytes(lines)


def blocks_of(definition: str) -> Iterator[str]:
    return (definition[start : start + _BLOCK] for start in range(0, len(definition), _BLOCK))


def strings_in(blocks: Iterable[str]) -> Iterator[tuple[list[str], bool]]:
    """Yield each block's JSON strings, and whether they have scores, as Unigram's tokens do."""
    rest = ""
    for block in blocks:
        found = _STRING_OR_START.findall(rest + block)
        rest = found.pop() if found and not _STRING.fullmatch(found[-1]) else ""
        try:
            yield json.loads(f"[{','.join(found)}]"), bool(_SCORED_TOKEN.search(block))
        except ValueError:  # the library will say what is wrong with the file
            return


def _loaded_bytes(blocks: Iterable[tuple[list[str], bool]]) -> int:
    strings = size = unhashed = 0
    sampled: set[int] = set()
    for block, scored in blocks:
        tokens = [each.encode(errors="replace") for each in block if len(each) < _LONGEST_TOKEN]
        strings, size = strings + len(tokens), size + sum(map(len, tokens))
        if scored and tokens:
            sampled.update(_sampled_prefixes(tokens))
            unhashed += sum(max(len(each) - _HASHED_BYTES, 0) for each in tokens)
    prefixes = (len(sampled) << _SAMPLED_BITS) + unhashed
    vocabulary = _STRING_BYTES * strings + _CHARACTER_BYTES * size + _PREFIX_BYTES * prefixes
    return _LIBRARY_BYTES[_is_version_1()] + max(vocabulary, _LEAST_BYTES)


def _sampled_prefixes(tokens: list[bytes]) -> list[int]:
    """Hash one in sixteen of the tokens' prefixes. Equal prefixes are sampled alike."""
    table = np.array(tokens, f"S{_HASHED_BYTES}").view(np.uint8).reshape(len(tokens), -1)
    hashes, found = np.zeros(len(tokens), np.uint64), []
    for column in table.T:
        hashes = (hashes ^ hashes >> 29 ^ column) * np.uint64(0x9E3779B97F4A7C15)
        found += hashes[(column != 0) & (hashes >> 64 - _SAMPLED_BITS == 0)].tolist()
    return found
