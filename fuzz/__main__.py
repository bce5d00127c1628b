"""Run fuzz targets. Case n of a target is always the same, so a finding can be run again.

Usage: python -m fuzz [TARGET ...] [--seconds S] [--first N] [--native PATH]
"""

import argparse
import faulthandler
import importlib.util
import math
import random
import sys
import tempfile
import time
from pathlib import Path

BOOSTERS = ("lightgbm", "xgboost", "ubjson")
TARGETS = ("protobuf", "model_txt", *BOOSTERS, "sizes", "native", "tokens", "trees", "stubs")
TARGETS += ("contributions", "decoding", "rows")
HANG_SECONDS = 60


def use_extension(folder: Path) -> None:
    """In place of the installed one."""
    spec = importlib.util.spec_from_file_location(
        "onnxtransform._native", next(folder.glob("_native*.so"))
    )
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def run(name: str, first: int, seconds: float) -> None:
    from fuzz import boosters, contributions, decoding, native, parsers, rows, tokens, trees

    others = {"native": native.any_entry_point, "trees": trees.trees, "stubs": trees.stubs}
    others |= {"tokens": tokens.tokens, "rows": rows.rows}
    others["decoding"] = decoding.decoding
    others["contributions"] = contributions.contributions
    target = others.get(name) or getattr(boosters if name in BOOSTERS else parsers, name)
    case, accepted, end = first, 0, math.inf
    with (
        tempfile.TemporaryDirectory(prefix="fuzz-") as folder,
        Path(folder, "case").open("wb", 0) as note,
    ):
        while time.monotonic() < end:
            note.seek(0)
            note.write(str(case).encode())  # which outlasts a crash
            if case % 50 == 0:
                patience = HANG_SECONDS * (5 if case == first else 1)
                faulthandler.dump_traceback_later(patience, exit=True)
            try:
                accepted += target(random.Random(case), Path(folder))
            except BaseException as error:
                error.add_note(f"To run it again: python -m fuzz {name} --first {case}")
                raise
            case += 1
            end = min(end, time.monotonic() + seconds)  # the first case also builds the models
    faulthandler.cancel_dump_traceback_later()
    print(f"{name}: {case - first:,} cases, {accepted:,} of them accepted, no finding", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--native", type=Path, help="the folder of a build with sanitizers")
    flags = parser.parse_args()
    if flags.native:
        use_extension(flags.native)
    for each in flags.targets:
        run(each, flags.first, flags.seconds)
