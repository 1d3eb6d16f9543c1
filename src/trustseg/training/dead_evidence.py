"""Noticing a head that has no evidence for a class, and so can never predict it."""

from collections.abc import Sequence

from torch import Tensor

from trustseg.methods.protocol import Method

_DEAD = 0.5  # evidence, which adds to a prior of 1
_WINDOWS_TO_TELL = 3


def peak_evidence(method: Method, output: Tensor, masks: Tensor) -> dict[str, float]:
    """For each head and class that these masks show: the most evidence at any pixel."""
    peaks: dict[str, float] = {}
    opinions = method.evidence(output) if method.evidential else ()
    for task, evidence, panel in zip(method.tasks, opinions, method.panels(masks), strict=False):
        for head, own in enumerate(evidence.movedim((1, 2), (0, 1)).flatten(2).amax(2).tolist()):
            drawn, whose = panel, ""
            if method.predicts_raters:
                drawn, whose = panel[:, head], f" in the head '{task.raters[head]}'"
            for label in set(drawn.unique().tolist()) & set(range(1, task.classes)):
                title = f" ({task.structure.classes[label]})" * (task.classes > 2)
                peaks[task.structure.name + title + whose] = own[label]
    return peaks


def dead_heads(windows: Sequence[dict[str, float]]) -> tuple[str, ...]:
    names = sorted({name for peaks in windows for name in peaks})
    seen = {name: [peaks[name] for peaks in windows if name in peaks] for name in names}
    return tuple(name for name, own in seen.items() if len(own) >= _WINDOWS_TO_TELL and max(own) < _DEAD)
