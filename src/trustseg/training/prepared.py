"""Cases on the network's grid, from the cache or made on all processors. Nothing here needs torch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from trustseg.arrays import foreground
from trustseg.io.packed import pack, unpack
from trustseg.plan.heads import Task, head_targets
from trustseg.plan.schema import Plan
from trustseg.runtime.disk_cache import DiskCache, Made, key_of
from trustseg.study.cases import Case, CheckedStudy, Codebook
from trustseg.study.decoded import BYTES_A_PIXEL, can_be_kept, in_files, mask_numbers, study_key
from trustseg.study.loading import load_case
from trustseg.transforms.preprocess import prepare, resize_labels

_LOCATIONS = 32


@dataclass(frozen=True)
class PreparedCase:
    image: np.ndarray  # (C, *spatial) float16
    panels: list[np.ndarray]  # for each task, the masks that were drawn, (N, *spatial)
    heads: list[list[int]]  # for each task and head, its index into the panel, or -1
    locations: np.ndarray  # for each class present, some of its pixels, (classes, n, ndim)


def prepared(study: CheckedStudy, cases: Sequence[Case], tasks: Sequence[Task], plan: Plan) -> Iterator[PreparedCase]:
    cache = DiskCache.open()
    grid = plan.input.model_dump(exclude={"position", "context"})
    shared = key_of(study.raters, study.structures, _as_text(study.codebooks), tasks, grid, plan.training.slots)
    jobs = []
    for case in cases:
        pixels = study_key(study, case) if cache.folder else None
        codebooks = case.reading and _as_text(case.reading[1])
        ratings = [(rating.rater, rating.structure) for rating in case.ratings]
        key = pixels and key_of("prepared", shared, pixels, codebooks, ratings, mask_numbers(case))
        jobs.append((case, pixels, key))
    make = partial(_prepare, replace(study, cases=()), tasks, plan, cache)
    return map(unpack, cache.contents(make, jobs, [job[2] for job in jobs], parallel=all(map(in_files, cases))))


def _as_text(codebooks: dict[str, Codebook]) -> str:
    return json.dumps({name: asdict(codebook) for name, codebook in codebooks.items()}, sort_keys=True)


def _prepare(
    study: CheckedStudy, tasks: Sequence[Task], plan: Plan, cache: DiskCache, job: tuple[Case, str | None, str | None]
) -> Made:
    case, pixels, key = job
    loaded = load_case(study, case, cache)
    rng = np.random.default_rng(0)
    image = prepare(loaded.image, plan.input).astype(np.float16)
    panels, heads, locations = [], [], []
    for task in tasks:
        masks, rated = loaded.drawn[task.structure.name], loaded.rated[task.structure.name]
        targets = head_targets(masks, rated[rated], task, tuple(compress(study.raters, rated)), plan.training.slots)
        panel = resize_labels(plan.input.slices_first(loaded.image.geometry.to_canonical(masks)), image.shape[1:])
        heads.append(targets.tolist())
        panels.append(panel)
        locations += foreground_locations(panel, rng, plan.input.slices is not None)
    content = pack(PreparedCase(image, panels, heads, np.array(locations, np.int32)))
    entries = {key: content} if key and (cache.touch(pixels) or can_be_kept(case)) else {}
    masks_bytes = sum(int(rated.sum()) for rated in loaded.rated.values()) * loaded.image.array[0].size
    return Made(content, entries, BYTES_A_PIXEL * max(image.size, loaded.image.array.size) + 3 * masks_bytes)


def foreground_locations(masks: np.ndarray, rng: np.random.Generator, by_slice: bool) -> list[np.ndarray]:
    marked = np.flatnonzero(foreground(masks))
    labels = masks.flat[marked]
    chosen = []
    for of_class in (marked[labels == label] for label in np.flatnonzero(np.bincount(labels))):
        if by_slice:  # all slices count alike, or the network would rarely see where a structure ends
            slices = np.unravel_index(of_class, masks.shape)[1]
            odds = 1 / np.bincount(slices)[slices]
            chosen.append(rng.choice(of_class, 4 * _LOCATIONS, p=odds / odds.sum()))
        else:
            chosen.append(rng.choice(of_class, _LOCATIONS))
    return [np.stack(np.unravel_index(places, masks.shape)[1:], 1) for places in chosen]
