"""Every setting of a tuning run."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from trustseg.plan.schema import Amount, Section

# The steps, learning rate and KL weight where the user sets none. Chosen on held-out street and surgical scenes.
_DEFAULTS = {"calibration": (100, 1e-4, 0.1), "ood": (200, 1e-3, 0.003)}
_OF_RECIPE = {"branch": (600, 3e-3, 0.1), "scale": (100, 0.02, 0.0)}
_FISHER_RATE = 0.2  # of the others' learning rate, since its weights lengthen the steps that matter most


class Tuning(Section):
    reward: Literal["calibration", "ood"]
    recipe: Literal["scale", "direct", "branch", "fisher", "uniform", "coded"]
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    learning_rate: PositiveFloat
    kl_weight: Amount
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: dict[str, object]) -> dict[str, object]:
        given = {key: value for key, value in values.items() if value is not None}
        reward = "ood" if given.get("reward") == "ood" else "calibration"
        recipe = given.setdefault("recipe", "branch" if reward == "ood" else "scale")
        steps, rate, kl_weight = _OF_RECIPE.get(str(recipe), _DEFAULTS[reward])
        return {
            "steps": None if "minutes" in given else steps,
            "learning_rate": rate * (_FISHER_RATE if recipe == "fisher" else 1),
            "kl_weight": 0 if recipe == "coded" else kl_weight,
        } | given

    @property
    def usual_steps(self) -> int:
        return _OF_RECIPE.get(self.recipe, _DEFAULTS[self.reward])[0]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.steps and self.minutes:
            raise ValueError("give steps or minutes, not both")
        if self.recipe == "coded" and (self.reward == "ood" or self.kl_weight):
            raise ValueError("the coded recipe has neither the ood reward nor a KL penalty")
        if self.recipe == "branch" and self.reward != "ood":
            raise ValueError("the branch recipe changes no probability, so it takes only the ood reward")
        if self.recipe == "scale" and self.reward != "calibration":
            raise ValueError("the scale recipe takes only the calibration reward")
        return self
