"""Fitting a network's novelty map: a bank from familiar images, and a scale from other groups' images."""

import logging
import math
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from trustseg.arrays import foreground
from trustseg.inference.tiling import planned_windows
from trustseg.inference.torch_source import TorchSource
from trustseg.networks.build import padded_shape
from trustseg.networks.novelty_bank import NoveltyBank, cells, directions
from trustseg.runtime.device import full_precision
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.loading import load_case
from trustseg.study.roles import Roles, set_aside
from trustseg.transforms.preprocess import network_input, prepare, resize_labels, window

log = logging.getLogger(__name__)

_MOST_CASES = (150, 50)  # for the bank, and for the scale
_BANK_SHARE = 0.65  # of the time
_WINDOWS = 8  # of one case
_LEAST_CELLS = 8  # along a window's longest side
_ANYWHERE, _ON_MARKS = 192, 64  # cells of one case
_MOST_POINTS = 2**14
_PROTOTYPES = 128
# The quantiles of held-out distances that count as usual, where the map is _DARK, and as rare, where it is 0.5.
_OF_CELLS, _OF_CASES = (0.9, 0.99), (0.5, 0.9)
_DARK = 0.05
_LEAST_GAP = 0.05  # between the two, or images that hardly vary would make any speck glow


@dataclass(frozen=True)
class _Seen:
    """A window's features, and its masks (N, *spatial) for each structure."""

    features: list[Tensor]
    masks: dict[str, np.ndarray]

    def marked_cells(self, grid: Sequence[int]) -> Iterator[tuple[tuple[str, int], np.ndarray]]:
        """For each class, the flat indices of the cells in which some rater marked it."""
        for name, masks in self.masks.items():
            places = np.nonzero(foreground(masks))
            axes = zip(places[1:], grid, masks.shape[1:], strict=True)
            cell = np.ravel_multi_index([pixels * count // side for pixels, count, side in axes], grid)
            labels, found = np.divmod(np.unique(masks[places].astype(int) * math.prod(grid) + cell), math.prod(grid))
            yield from (((name, int(label)), found[labels == label]) for label in np.unique(labels))


def with_novelty_map(source: TorchSource, study: CheckedStudy, roles: Roles, seconds: float = math.inf) -> TorchSource:
    """For the network as it is now, on as many cases as `seconds` allow. It takes two groups, or there is no map."""
    familiar, held_out = _apart(roles)
    if not (familiar and held_out):
        log.info("The model has no novelty map, which takes two groups or more.")
        return replace(source, novelty_bank=None)
    rng = np.random.default_rng(0)
    with torch.no_grad(), full_precision(source.device):
        bank = _bank(_cases(source, study, familiar, _BANK_SHARE * seconds, rng), rng).to(source.device)
        usual, rare = _levels(bank, _cases(source, study, held_out, (1 - _BANK_SHARE) * seconds, rng))
    gap = max(rare - usual, _LEAST_GAP)
    bank.alarm.fill_(usual + gap)
    bank.width.fill_(gap / math.log(1 / _DARK - 1))
    return replace(source, novelty_bank=bank)


def _apart(roles: Roles) -> tuple[list[Case], list[Case]]:
    """The cases for the bank, and for the scale. Without validation cases, every fourth group stands in for them."""
    familiar, held_out = roles.train, roles.choose
    if not held_out or held_out == familiar:
        familiar, held_out = set_aside(familiar, 4)
    return familiar[: _MOST_CASES[0]], held_out[: _MOST_CASES[1]]


def _cases(
    source: TorchSource, study: CheckedStudy, cases: Sequence[Case], seconds: float, rng: np.random.Generator
) -> Iterator[Iterator[_Seen]]:
    deadline = time.monotonic() + seconds
    for count, case in enumerate(cases):
        if count and time.monotonic() > deadline:
            break
        yield _windows(source, study, case, rng)


def _windows(source: TorchSource, study: CheckedStudy, case: Case, rng: np.random.Generator) -> Iterator[_Seen]:
    """Some of the windows that prediction would cut, of which half show a structure if that many do."""
    plan, loaded = source.plan, load_case(study, case)
    image = prepare(loaded.image, plan.input)
    canonical = loaded.image.geometry.to_canonical
    panels = {
        name: resize_labels(plan.input.slices_first(canonical(masks)), image.shape[1:])
        for name, masks in loaded.panels().items()
    }
    boxes = [part.box for part in planned_windows(image.shape[1:], plan)]
    order = rng.permutation(len(boxes)).tolist()
    marked = [at for at in order if any(foreground(masks[:, *boxes[at]]).any() for masks in panels.values())]
    for at in list(dict.fromkeys(marked[: _WINDOWS // 2] + order))[:_WINDOWS]:
        start = [span.start for span in boxes[at]]
        size = padded_shape(tuple(span.stop - span.start for span in boxes[at][-plan.input.network_ndim :]), plan)
        masks = {
            name: window(part, start, plan.input.on_grid(size)).reshape(-1, *size) for name, part in panels.items()
        }
        yield _Seen(source.features(network_input(image, start, size, plan.input)[None]), masks)


def _bank(cases: Iterator[Iterator[_Seen]], rng: np.random.Generator) -> NoveltyBank:
    """Without a scale yet. A quarter of its cells lie on the classes, so that a small structure is familiar too."""
    level, drawn = None, []
    for case in cases:
        points = []
        marked = defaultdict[tuple[str, int], list[int]](list)
        count = 0
        for seen in case:
            level = _level_to_read(seen.features) if level is None else level
            points.append((values := cells(seen.features, level)[0]).flatten(0, -2).cpu())
            for key, found in seen.marked_cells(values.shape[:-1]):
                marked[key] += list(count + found)
            count += len(points[-1])
        chosen = [rng.choice(values, math.ceil(_ON_MARKS / len(marked))) for values in marked.values()]
        drawn.append(torch.cat(points)[np.concatenate([rng.permutation(count)[:_ANYWHERE], *chosen])])
    sample = torch.cat(drawn)
    sample = sample[rng.permutation(len(sample))[:_MOST_POINTS]]
    spread = sample.std(0, correction=0)
    spread += 0.05 * spread.mean() + 1e-6  # a channel that never varied must not outweigh all others
    prototypes = _centres(directions(sample, spread).numpy())
    return NoveltyBank(torch.tensor(level), spread, prototypes, torch.tensor(0.0), torch.tensor(1.0))


def _level_to_read(features: Sequence[Tensor]) -> int:
    """The coarsest that still says where in a window something is."""
    return max((at for at, level in enumerate(features) if max(level.shape[2:]) >= _LEAST_CELLS), default=0)


def _centres(points: np.ndarray) -> Tensor:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    clusters = KMeans(min(_PROTOTYPES, math.ceil(len(points) / 4)), init="random", n_init=1, max_iter=8, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # blank images give equal points
        return torch.from_numpy(clusters.fit(points).cluster_centers_)


def _levels(bank: NoveltyBank, cases: Iterator[Iterator[_Seen]]) -> tuple[float, float]:
    """The distances that are usual and rare in familiar images, also for the class that lies farthest from the bank.

    Each case is summed up first, so that a few odd ones among them can't dim the map.
    """
    overall, by_class = [], defaultdict[tuple[str, int], list[np.ndarray]](list)
    for case in cases:
        everywhere, marked = [], defaultdict[tuple[str, int], list[float]](list)
        for seen in case:
            everywhere += list((distances := bank.distances(seen.features)[0, 0].cpu().numpy()).flat)
            for key, found in seen.marked_cells(distances.shape):
                marked[key] += list(distances.flat[found])
        overall.append(np.quantile(everywhere, _OF_CELLS))
        for key, values in marked.items():
            by_class[key].append(np.full(2, np.median(values)))
    levels = [np.quantile(values, _OF_CASES, axis=0).diagonal() for values in (overall, *by_class.values())]
    usual, rare = np.max(levels, 0).tolist()
    return usual, rare
