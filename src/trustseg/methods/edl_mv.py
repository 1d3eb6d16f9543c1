"""EDL-MV: one Dirichlet head that learns the raters' merged mask.

Its loss is the default method's, unless the plan says `loss: paper`.
"""

from typing import ClassVar

import numpy as np
from torch import Tensor

from trustseg.methods.tms import OneHead
from trustseg.plan.presets import Config
from trustseg.raters.fusion import fuse


class EdlMv(OneHead):
    defaults: ClassVar[Config] = {"method": OneHead.defaults["method"] | {"targets": "majority"}}

    def merge(self, masks: np.ndarray, classes: int) -> np.ndarray:
        return fuse(masks, classes, self.settings.targets or "majority").mask

    def _paired(self, evidence: Tensor, panel: Tensor) -> tuple[Tensor, Tensor]:
        return evidence, panel[:, :1]  # all are the merged mask
