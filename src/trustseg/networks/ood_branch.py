"""A small branch on a trained network's features that says how far to trust its evidence."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from trustseg.networks.unet import CONVOLUTION

_WIDTH = 16
_LARGEST_SHIFT = 5.0


class OodBranch(nn.Module):
    """Predicts the log of a factor on each pixel's total evidence, (B, 1, *spatial). Untrained, it gives 0.

    `channels` are those of the network's features, from fine to coarse.
    """

    def __init__(self, ndim: int, channels: Sequence[int]) -> None:
        super().__init__()
        convolution = CONVOLUTION[ndim]
        read = (channels[1:] or channels)[::-1]  # the finest would cost more than all the others
        self.project = nn.ModuleList(convolution(count, _WIDTH, 1) for count in read)
        self.mix = nn.ModuleList(convolution(_WIDTH, _WIDTH, 3, padding=1) for _ in read)
        self.last = convolution(_WIDTH, 1, 1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: list[Tensor], shape: Sequence[int]) -> Tensor:
        mixed = None
        for level, project, mix in zip(features[::-1], self.project, self.mix, strict=False):
            projected = project(level)
            projected = projected if mixed is None else projected + functional.interpolate(mixed, projected.shape[2:])
            mixed = functional.leaky_relu(mix(projected), 0.1)
        return functional.interpolate(_LARGEST_SHIFT * (self.last(mixed) / _LARGEST_SHIFT).tanh(), shape)


def shifted(vacuity: Tensor, shift: Tensor) -> Tensor:
    """Return the vacuity K/S after the evidence S − K is multiplied by exp(`shift`)."""
    return vacuity / (vacuity + (1 - vacuity) * shift.exp())
