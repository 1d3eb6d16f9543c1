"""The memory and processors that a container or a Slurm job is allowed, which may be far less than the machine's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# The limit, the usage, and the part of it that is file cache, in version 2 of control groups and in version 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


def memory_left() -> float:
    """Return the bytes left under the tightest limit, or infinity. File cache counts as free."""
    left = [math.inf]
    for group in _groups("memory"):
        for limit, usage, cache in _MEMORY_FILES:
            if allowed := _numbers(group / limit):
                words = _text(group / "memory.stat").split()
                cached = sum(int(size) for name, size in zip(words[::2], words[1::2], strict=False) if name in cache)
                left.append(allowed[0] - max(sum(_numbers(group / usage)) - cached, 0))
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    if megabytes:  # some clusters enforce it by watching the job, without a control group
        left.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(min(left), 0)


def cpu_limit() -> int | None:
    """How many processors this process may keep busy, or None if it has the whole machine."""
    machine = os.cpu_count() or 1
    limits = [_slurm("CPUS_PER_TASK") or machine]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for group in _groups("cpu"):
        quota = [n for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for n in _numbers(group / name)]
        if len(quota) == 2:  # "max" and -1 stand for no quota, and leave the period alone
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits) if min(limits) < machine else None


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups and of their ancestors. A container may show only the root."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = _CGROUPS / controller if controllers else _CGROUPS, Path(name.lstrip("/"))
            yield from (root / part for part in (group, *group.parents))


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0
