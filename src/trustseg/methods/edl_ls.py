"""EDL-LS: one Dirichlet head that learns a random rater's mask at each step.

Its loss is the default method's, unless the plan says `loss: paper`.
"""

from torch import Tensor, nn

from trustseg.methods.shared import one_rater
from trustseg.methods.tms import OneHead


class EdlLs(OneHead):
    def step(self, network: nn.Module, images: Tensor, masks: Tensor, progress: float) -> Tensor:
        return self._loss(network(images)[0], [one_rater(panel) for panel in self.panels(masks)], progress)

    def _paired(self, evidence: Tensor, panel: Tensor) -> tuple[Tensor, Tensor]:
        """Pair the one head with every rater's mask. In validation, unlike training, no single rater is drawn."""
        return evidence.expand(-1, panel.shape[1], *evidence.shape[2:]), panel
