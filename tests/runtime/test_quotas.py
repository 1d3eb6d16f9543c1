import math
import os

import psutil
import pytest

from trustseg.runtime import quotas
from trustseg.runtime.memory import available_memory

MB = 2**20
UNLIMITED = "9223372036854771712"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Of 64 processors, outside Slurm. Call it with the process's control groups and their files."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(quotas, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(quotas, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def write(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


def test_a_containers_limits_count_and_its_file_cache_is_free(machine):
    stat = f"anon {10 * MB}\nfile {30 * MB}\ninactive_file {20 * MB}\nactive_file {10 * MB}"
    machine("0::/", {"memory.max": 50 * MB, "memory.current": 40 * MB, "memory.stat": stat, "cpu.max": "250000 100000"})
    assert (available_memory(), quotas.cpu_limit()) == (40 * MB, 3)


def test_a_limit_on_the_job_binds_its_steps(machine):
    step = {"job/step/memory.max": "max", "job/step/cpu.max": "max 100000"}
    machine("0::/job/step", step | {"job/memory.max": 50 * MB, "job/memory.current": 20 * MB})
    assert (available_memory(), quotas.cpu_limit()) == (30 * MB, None)


@pytest.mark.parametrize("folder", ["", "docker/abc/"], ids=["mounted as the root", "under its name"])
def test_the_first_version_of_control_groups_is_read(machine, folder):
    memory = {f"memory/{folder}memory.limit_in_bytes": 50 * MB, f"memory/{folder}memory.usage_in_bytes": 5 * MB}
    cpu = {f"cpu/{folder}cpu.cfs_quota_us": 200000, f"cpu/{folder}cpu.cfs_period_us": 100000}
    root = {"memory/memory.limit_in_bytes": UNLIMITED, "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
    machine("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc", root | memory | cpu)
    assert (available_memory(), quotas.cpu_limit()) == (45 * MB, 2)


@pytest.mark.parametrize("memory", [{"MEM_PER_NODE": 16000}, {"MEM_PER_CPU": 4000, "CPUS_ON_NODE": 4}])
def test_slurms_limits_are_read_without_control_groups(machine, monkeypatch, memory):
    assert (quotas.memory_left(), quotas.cpu_limit()) == (math.inf, None)
    for name, value in (memory | {"CPUS_PER_TASK": 4}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert quotas.memory_left() == pytest.approx(16000 * MB - psutil.Process().memory_info().rss, abs=20 * MB)
    assert quotas.cpu_limit() == 4
