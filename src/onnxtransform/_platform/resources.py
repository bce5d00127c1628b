"""The processors and memory that this process may use."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_SAFE_SHARE = 0.6
_WORKER_SHARE = 0.4  # Dask begins to spill at 0.6 of a worker's memory, and partitions need some


def usable_cpus() -> int:
    """joblib's and Spark's workers set OMP_NUM_THREADS to their share of the processors."""
    cpus = allowed_cpus()
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cpus, int(cap)) if cap.isdecimal() and int(cap) > 0 else cpus


def allowed_cpus(root: Path = Path("/")) -> int:
    """Count as ``joblib.cpu_count`` does, without the 7 MiB that importing joblib takes."""
    counts = [os.cpu_count() or 1]
    if affinity := getattr(_process(os.getpid()), "cpu_affinity", None):  # macOS has none
        counts.append(len(affinity()))
    groups = root / "sys/fs/cgroup"
    quota = _text(groups / "cpu.max").split() or [
        _text(groups / f"cpu/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
    ]
    if len(quota) == 2 and all(each.isdecimal() and int(each) for each in quota):
        counts.append(math.ceil(int(quota[0]) / int(quota[1])))
    if (cap := os.environ.get("LOKY_MAX_CPU_COUNT", "").strip()).isdecimal():
        counts.append(int(cap))
    return max(min(counts), 1)


def resident_bytes() -> int:
    """This process's resident size, which Windows calls its working set."""
    return int(_process(os.getpid()).memory_info().rss)


@functools.lru_cache(1)
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


def default_memory_limit(root: Path = Path("/")) -> int:
    """A share of what is still free on the machine, in the container and under rlimits."""
    free = [psutil.virtual_memory().available]
    if psutil.LINUX:
        free += [*_free_under_rlimits(), *_free_in_cgroups(root)]
    return max(int(min(free) * _SAFE_SHARE), 1)


def share_of_memory(cpus: int, allowed_bytes: int | None) -> int:
    """The default limit of a worker that has only these of the machine's processors."""
    if allowed_bytes:
        return min(int(allowed_bytes * _WORKER_SHARE), default_memory_limit())
    return int(default_memory_limit() * min(cpus / allowed_cpus(), 1))


def _free_under_rlimits() -> Iterator[int]:
    process = _process(os.getpid())
    used = process.memory_info()
    for kind, nbytes in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - nbytes


def _free_in_cgroups(root: Path) -> Iterator[int]:
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        files = ("limit_in_bytes", "usage_in_bytes") if controllers else ("max", "current")
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            limit, used = (_text(folder / f"memory.{name}").strip() for name in files)
            if limit.isdecimal() and used.isdecimal():
                stat, prefix = _fields(folder / "memory.stat"), "total_" if controllers else ""
                cache = sum(stat.get(prefix + key, 0) for key in ("active_file", "inactive_file"))
                yield int(limit) - int(used) + cache


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _fields(path: Path) -> dict[str, int]:
    lines = (line.split() for line in _text(path).splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdecimal()}
