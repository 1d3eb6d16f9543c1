"""The settings of the promises and the review list: those stored with a model, and those of one call."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from trustseg.errors import InputError

Rate = Annotated[float, Field(gt=0, lt=1)]

# What the expected Dice estimates and the promise is about. Users choose among the first three.
MEASURES = {
    "soft": "soft Dice",
    "mask": "Dice",
    "class": "Dice in the weakest class",
    "left-out": "Dice against the other raters",
}
RATERS = "raters"  # as a min_dice: the level that a left-out rater reaches


class TrustSettings(BaseModel):
    """Stored with a model, as the `trust` section of its plan."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    calibrate: bool = True
    clean_up: bool = True  # with `calibrate`
    lesions: bool | None = None  # whether classes are listed lesion by lesion; None goes by the raters' masks
    order: Literal["expected_dice", "patch_score"] = "expected_dice"
    patch_side: PositiveInt = 10
    false_alarms: Rate = 0.05
    max_miss: Rate = 0.1
    min_dice: Rate | Literal["raters"] = 0.8
    max_poor: Rate = 0.05
    measure: Literal["soft", "mask", "class"] = "class"

    @model_validator(mode="before")
    @classmethod
    def _measure_of_the_paper(cls, given: Any) -> Any:
        """The TMS paper's order is judged by the paper's measure, unless another is given."""
        is_papers = isinstance(given, dict) and given.get("order") == "patch_score"
        return {"measure": "soft", **given} if is_papers else given

    def overridden_by(self, options: "PredictOptions") -> "TrustSettings":
        given = {name: getattr(options, name) for name in ("max_miss", "min_dice", "max_poor", "measure")}
        return self.model_copy(update={name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class PredictOptions:
    """How to predict. None means "as in the model's settings"."""

    fusion: str | None = None
    flips: bool = False
    max_miss: float | None = None
    min_dice: float | str | None = None
    measure: str | None = None
    max_poor: float | None = None

    def __post_init__(self) -> None:
        for name, share in (("max_miss", self.max_miss), ("max_poor", self.max_poor)):
            if share is not None and not 0 < share < 1:
                raise InputError(f"{name} can't be {share}.", "Give a share between 0 and 1: for 5%, 0.05.")
        if self.min_dice not in (None, RATERS) and (isinstance(self.min_dice, str) or not 0 < (self.min_dice or 0) < 1):
            fix = f"Give a share between 0 and 1, such as 0.8, or '{RATERS}'."
            raise InputError(f"min_dice can't be {self.min_dice}.", fix)
        if self.measure not in (None, "soft", "mask", "class"):
            raise InputError(f"There is no measure '{self.measure}'.", "Choose soft, mask or class.")
