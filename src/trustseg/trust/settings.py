"""What a user may ask of the trust."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from trustseg.errors import InputError

Rate = Annotated[float, Field(gt=0, lt=1)]


class TrustSettings(BaseModel):
    """Stored with a model, as the `trust` section of its plan."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    calibrate: bool = True
    order: Literal["expected_dice", "patch_score"] = "expected_dice"
    patch_side: PositiveInt = 10
    false_alarms: Rate = 0.05
    max_miss: Rate = 0.1
    min_dice: Rate = 0.8


@dataclass(frozen=True)
class Request:
    """How to predict. None means "as in the model's settings"."""

    fusion: str | None = None
    flips: bool = False
    max_miss: float | None = None
    min_dice: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("max_miss", self.max_miss), ("min_dice", self.min_dice)):
            if value is not None and not 0 < value < 1:
                raise InputError(f"{name} can't be {value}.", "Give a share between 0 and 1, such as 0.1 or 0.8.")
