"""Seeding torch for each step, so that dropout and the like survive a resume."""

import torch

_RUNS_APART, _PROCESSES_APART = 0x85EBCA6B, 0x9E3779B1


def seed_step(seed: int, step: int, rank: int = 0) -> None:
    """torch's generator for the CPU reads only the lowest 32 bits of a seed, so all three must reach those."""
    torch.manual_seed((seed * _RUNS_APART + rank * _PROCESSES_APART + step) % 2**32)
