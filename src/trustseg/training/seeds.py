"""Seeding torch for each step, so that dropout and the like survive a resume."""

import torch

_RUNS_APART, _PROCESSES_APART = 0x85EBCA6B, 0x9E3779B1


def seed_step(seed: int, step: int, rank: int = 0) -> None:
    """torch's generator for the CPU reads only the lowest 32 bits of a seed, so all three must reach those."""
    accelerated = torch.cuda.is_initialized() or torch.backends.mps.is_available()
    set_seed = torch.manual_seed if accelerated else torch.default_generator.manual_seed  # which is far quicker
    set_seed((seed * _RUNS_APART + rank * _PROCESSES_APART + step) % 2**32)
