"""Learning from cases whose study doesn't outline every class, without teaching that those classes are background."""

from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from trustseg.methods.protocol import Method

_IMPOSSIBLE = -30.0  # as a logit


@contextmanager
def marginalised(network: nn.Module, method: Method, unlabelled: Sequence[Set[tuple[str, int]]]) -> Iterator[None]:
    """Make the network count each image's unlabelled classes as background, so that any loss is a marginal one.

    This is the marginal loss of Shi et al. (2021). A pixel that is labelled background may then be either.
    """
    rows = method.head_rows() if any(unlabelled) else []
    with ExitStack() as hooks:
        if rows:
            absent = [[(structure, label) in classes for structure, _, label in rows] for classes in unlabelled]

            def merge(layer: nn.Module, inputs: object, logits: Tensor) -> Tensor:
                return _merged_into_background(logits, torch.tensor(absent, device=logits.device), rows)

            for name, layer in network.named_modules():
                if "head" in name and getattr(layer, "out_channels", None) == len(rows):
                    hooks.enter_context(layer.register_forward_hook(merge))
        yield


def _merged_into_background(logits: Tensor, merged: Tensor, rows: list[tuple[str, str, int]]) -> Tensor:
    """`logits` is (B, rows, *spatial), and `merged` (B, rows) says which of them join their head's background."""
    merged, logits = merged.view(*merged.shape, *[1] * (logits.ndim - 2)), logits.float()
    result = logits.masked_fill(merged, _IMPOSSIBLE)
    for background in (index for index, row in enumerate(rows) if row[2] == 0):
        head = [index for index, row in enumerate(rows) if row[:2] == rows[background][:2] and row[2] > 0]
        joining = logits[:, head].masked_fill(~merged[:, head], -torch.inf)
        result[:, background] = torch.cat([logits[:, background, None], joining], 1).logsumexp(1)
    return result
