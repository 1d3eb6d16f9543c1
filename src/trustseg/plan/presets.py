"""Named sets of plan settings. The paper's follow its Appendices C and D.

Where the paper is silent, the KL weight rises linearly over the whole run, and Dice is summed over the batch and
averaged over classes, with a smoothing of 1e-5. There is no augmentation, and a Dirichlet draw becomes a mask by its
largest class. The paper trains disc and cup apart, whereas here they share a network.
"""

from dataclasses import dataclass
from typing import Any

from trustseg.errors import InputError

Config = dict[str, Any]


@dataclass(frozen=True)
class Pretraining:
    """What an encoder expects: the mean and deviation of RGB values from 0 to 1. `stages` is how many it has."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    stages: int = 4


IMAGENET = Pretraining((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_IMAGENET_8_BIT = {"mean": [255 * value for value in IMAGENET.mean], "std": [255 * value for value in IMAGENET.std]}


def without_imagenet_scale(given: Config) -> Config:
    """The presets state ImageNet's normalisation for 8 bits. The planner restates it for the images at hand."""
    if any(list(given.get(key, ())) != values for key, values in _IMAGENET_8_BIT.items()):
        return given
    return {key: value for key, value in given.items() if key not in _IMAGENET_8_BIT and (key, value) != ("clip", None)}


def _paper(side: int, epochs: int, learning_rate: float, patch_side: int) -> Config:
    return {
        "input": {
            "channels": 3,
            "size": [side, side],
            "normalisation": "fixed",
            "clip": None,
            **_IMAGENET_8_BIT,
            "position": False,
        },
        "network": {"name": "deeplabv3-resnet101", "encoder": None, "pretrained": True},
        "method": {
            "evidence": "softplus",
            "loss": "paper",
            "kl_weight": 0.1,
            "kl_ramp": 1.0,
            "dice_weight": 0.1,
            "revival_weight": 0.0,
            "presence": False,
            "fusion": "weighted",
            "sampling": "dirichlet",
        },
        "training": {
            "epochs": epochs,
            "batch": 16,
            "shards": 1,
            "patch": [side, side],
            "tile": [side, side],
            "tile_share": 0.0,
            "slots": "as-listed",
            "optimiser": "adam",
            "learning_rate": learning_rate,
            "head_rate": 1.0,
            "weight_decay": 0.0,
            "clip_gradient": None,
            "schedule": "plateau",
            "select": "loss",
            "precision": "fp32",
        },
        "augmentation": {"flips": [], "transpose": False, "rotation": 0.0, "zoom": 0.0, "shift": 0.0, "intensity": 0.0},
        "trust": {"calibrate": False, "order": "patch_score", "patch_side": patch_side},
    }


PRESETS = {
    "paper-riga": _paper(side=256, epochs=200, learning_rate=1e-4, patch_side=65),
    "paper-lidc": _paper(side=128, epochs=100, learning_rate=5e-5, patch_side=5),
}


def preset_config(name: str) -> Config:
    if name not in PRESETS:
        raise InputError(f"There is no preset '{name}'.", f"Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]
