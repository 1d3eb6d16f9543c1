"""What the planner needs to know of a device. Nothing here needs torch."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Hardware:
    accelerated: bool = False
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    threads: int = 1
