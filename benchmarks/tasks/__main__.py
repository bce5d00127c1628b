"""Run the cases whose names contain one of the given parts, or else all."""

import argparse
import importlib
import pkgutil
import warnings

from benchmarks import tasks
from benchmarks.harness import THREADS
from benchmarks.tasks.measure import measure

parser = argparse.ArgumentParser("python -m benchmarks.tasks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="part of a name")
parser.add_argument("--quick", action="store_true", help="run a few rows, once")
parser.add_argument("--threads", type=int, default=THREADS)
arguments = parser.parse_args()

names = [each.name for each in pkgutil.iter_modules(tasks.__path__) if each.name != "__main__"]
modules = [importlib.import_module(f"{tasks.__name__}.{name}") for name in names]
cases = [case for module in modules for case in getattr(module, "CASES", ())]
chosen = [case for case in cases if any(part in case.name for part in arguments.parts or [""])]
if not chosen:
    parser.error("the cases are " + ", ".join(repr(case.name) for case in cases))
warnings.simplefilter("ignore")
for case in chosen:
    measure(case, arguments.threads, arguments.quick)
