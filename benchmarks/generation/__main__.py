"""Generation, beside llama.cpp, onnxruntime-genai, CTranslate2 and transformers.

Usage: python -m benchmarks.generation [NAME ...]
"""

import argparse

from benchmarks.generation.agreement import agreement
from benchmarks.generation.decoders import mistral, one_row, records, table
from benchmarks.generation.encoder_decoders import summaries, transcripts

CASES = (agreement, table, one_row, records, mistral, summaries, transcripts)

if __name__ == "__main__":
    by_name = {each.__name__: each for each in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(by_name)}")
    for name in parser.parse_args().names or by_name:
        by_name[name]()
