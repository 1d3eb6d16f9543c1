"""From measured facts to a plan. The user's settings win, and what is decided later follows from them."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.plan.config import validated
from trustseg.plan.measure import Measured, Outline
from trustseg.plan.presets import IMAGENET, Config, Pretraining, without_imagenet_scale
from trustseg.plan.schema import InputPlan, NetworkPlan, Plan
from trustseg.plan.volumes import choose_network
from trustseg.runtime.hardware import Hardware

_ENCODER = "resnet18.a1_in1k"
_MOST_OUTPUTS = {False: 50_000_000, True: 100_000_000}  # in one step; the loss takes about 40 bytes for each
_HEAD_RATE = 20.0  # a head reads few channels: at the common rate, its logits take thousands of steps to grow
_DISTINCT_SLICES = 10  # the most images that one volume's slices are worth
_TILT = 10.0  # degrees by which images are turned, if they must stay upright
_NEARLY_WHOLE = 0.8
_DISPUTED = 0.1  # the share of cases in which raters differ on whether a class is there
_MOST_SHARDS, _MOST_WIDENED = 8, 4  # on a CPU; the latter is how many times its threads may widen the batch
_FEW_CASES = 2000  # below this, each image is seen so often that it has to be varied more


@dataclass(frozen=True)
class _Budget:
    """What one kind of hardware can afford, for 2D or for 3D."""

    thickness: float  # images are shrunk while the thinnest class stays this many pixels in radius
    smallest_side: int
    patch_pixels: int
    batch_pixels: int
    tile_pixels: int
    steps: int

    def within(self, pixels: int) -> "_Budget":
        """Cut down so that no step holds more than about `pixels`."""
        patch, tile = min(self.patch_pixels, pixels // 4), min(self.tile_pixels, pixels // 2)
        return replace(self, patch_pixels=patch, batch_pixels=min(self.batch_pixels, pixels), tile_pixels=tile)


_BUDGETS = {
    (False, 2): _Budget(12, 128, 192**2, 48**2 * 16, 512**2, 5000),
    (False, 3): _Budget(12, 96, 64**3, 32**3 * 4, 96**3, 3000),
    (True, 2): _Budget(48, 512, 512**2, 256**2 * 16, 1024**2, 20000),
    (True, 3): _Budget(48, 256, 128**3, 128**3 * 2, 128**3, 50000),
}


def make_plan(
    measured: list[Measured],
    cases: int,
    hardware: Hardware,
    config: Config,
    outputs: int = 2,
    encoder: Pretraining | None = None,
) -> Plan:
    """The plan for `cases` training cases, of which `measured` is a sample, and `outputs` heads times classes.

    `encoder` describes the one that the settings name.
    """
    given = without_imagenet_scale(asked := config.get("input", {}))
    expected = encoder if given == asked else IMAGENET
    config = config | {"input": given}
    sliced: Config = {}
    if (
        len(measured[0].geometry.shape) == 3
        and (choice := choose_network(measured, hardware, config)).slices is not None
    ):
        depth = np.median([case.geometry.shape[choice.slices] for case in measured])
        sliced = {"ndim": 3, "slices": choice.slices, "context": choice.context}
        measured = [case.within_slices(choice.slices) for case in measured]
    pictures = round(cases * min(depth, _DISTINCT_SLICES)) if sliced else cases
    ndim = len(measured[0].geometry.shape)
    budget = _BUDGETS[hardware.accelerated, ndim].within(_MOST_OUTPUTS[hardware.accelerated] // outputs)
    inputs = validated(InputPlan, _input(measured, budget, sliced | given, expected))
    _check_axes(inputs, sliced.get("ndim", ndim))
    _check_contrast(measured, inputs)
    as_seen = inputs.model_copy(update={"slices": None})
    shapes = np.array([as_seen.working_shape(case.geometry) for case in measured])
    spacing = np.array(inputs.spacing or (1.0,) * ndim)
    patch = tuple(config.get("training", {}).get("patch") or _patch(measured, shapes, spacing, budget))
    if len(patch) != ndim:
        raise InputError(f"training.patch has {len(patch)} numbers.", f"Give {ndim}, one for each axis.")
    network = validated(NetworkPlan, _network(patch, spacing, hardware, config.get("network", {}), encoder))
    tile = np.maximum(_box(np.quantile(shapes, 0.9, axis=0), spacing, budget.tile_pixels), patch)
    seen_at_once = config.get("training", {}).get("tile") or np.minimum(tile, np.median(shapes, 0))
    shards = 1 if hardware.accelerated else min(hardware.threads, _MOST_SHARDS)
    cropped = math.prod(patch) < 0.5 * math.prod(seen_at_once)
    decided = {
        "input": inputs.model_dump(),
        "network": network.model_dump(),
        "method": {"presence": _presence_in_doubt(measured)},
        "training": _training(patch, tile, pictures, budget, cropped, shards),
        "augmentation": _augmentation(measured, pictures, np.median(shapes, 0), spacing, bool(inputs.clip)),
    }
    # Where position doesn't rule out look-alikes, the network has to meet them in the background.
    decided["training"]["foreground_share"] = 0.9 if inputs.position else 0.5
    decided["training"]["precision"] = hardware.precision
    if "tile" not in config.get("training", {}):  # a grown window holds at most twice the budget's pixels
        room = (2 * budget.tile_pixels / tile.prod()) ** (1 / ndim)
        decided["training"]["tile_growth"] = round(float(np.clip(room, 1, 2)), 2)
    sections = {name: {**decided.get(name, {}), **config.get(name, {})} for name in {*decided, *config}}
    if not (sections["training"].get("epochs") or sections["training"].get("minutes")):
        steps = budget.steps / min(shards, _MOST_WIDENED)
        sections["training"]["epochs"] = max(10, math.ceil(steps * sections["training"]["batch"] / cases))
    return validated(Plan, sections)


def _presence_in_doubt(measured: list[Measured]) -> bool:
    return any(case.lesions for case in measured) or bool(np.mean([case.disputed for case in measured]) >= _DISPUTED)


def _check_axes(inputs: InputPlan, ndim: int) -> None:
    if inputs.ndim != ndim or any(
        by_axis and len(by_axis) != inputs.network_ndim for by_axis in (inputs.size, inputs.spacing)
    ):
        cause = f"The images are {ndim}D, but input.ndim, input.size or input.spacing in the settings doesn't fit."
        raise InputError(cause, "Leave out the preset, or those lines of the --config file.")


def _check_contrast(measured: list[Measured], inputs: InputPlan) -> None:
    span = float(max(np.ptp(case.values) for case in measured))
    if inputs.normalisation == "fixed" and 0 < span < 0.05 * min(inputs.std) and not all(c.photo for c in measured):
        raise InputError(
            f"input.std is {min(inputs.std):g}, but the images' values span only {span:g}, so they would look blank.",
            "Leave input.mean and input.std out of the --config file, and they will be measured.",
        )


def _by_class(measured: list[Measured]) -> list[list[tuple[Measured, Outline]]]:
    classes = defaultdict(list)
    for case in measured:
        for outline in case.outlines:
            classes[outline.label].append((case, outline))
    return list(classes.values())


def _input(measured: list[Measured], budget: _Budget, given: Config, expected: Pretraining | None) -> Config:
    decided = {
        "ndim": len(measured[0].geometry.shape),
        "channels": max(len(case.values) for case in measured),
        "position": _centred(measured),
    }
    if not any(given.get(key) for key in ("size", "spacing", "longest")):
        decided |= _resolution(measured, budget, given.get("scale"))
    channels = given.get("channels", decided["channels"])
    fixed = given.get("normalisation") == "fixed"
    as_pretrained = _as_pretrained(measured, channels, expected) if expected else None
    return decided | (as_pretrained or _normalisation(measured, channels, fixed)) | given


def _centred(measured: list[Measured]) -> bool:
    """Whether the images were cut out around a small structure, so that position tells it from its look-alikes."""
    outlines = [outline for case in measured for outline in case.outlines]
    if len(outlines) < 20:
        return False
    shape = np.median([case.geometry.shape for case in measured], 0)
    reach = shape / shape.max()  # along the short axis of a slab, any position is near the centre
    off_centre = np.quantile([np.abs(outline.centre * reach).max() for outline in outlines], 0.8)
    return bool(off_centre < 0.05 and np.median([(outline.spread * reach).max() for outline in outlines]) < 0.06)


def _resolution(measured: list[Measured], budget: _Budget, given: float | None) -> dict[str, Any]:
    longest = float(np.median([max(case.geometry.shape) for case in measured]))
    thinnest = min((np.median([outline.thickness for _, outline in drawn]) for drawn in _by_class(measured)), default=1)
    scale = max(budget.thickness / float(thinnest), budget.smallest_side / longest)
    scale = given or (1.0 if scale > 0.8 else round(scale, 3))
    spacings = [case.geometry.spacing for case in measured if case.geometry.spacing]
    if len(spacings) == len(measured):
        median = np.median(spacings, 0)
        return {"scale": scale, "spacing": [float(f"{max(step, median.min() / scale):.6g}") for step in median]}
    return {"longest": round(longest * scale)} if _grows_with_image(measured) else {"scale": scale}


def _grows_with_image(measured: list[Measured]) -> bool:
    """Whether images of mixed sizes show one field of view, as opposed to being cut from images of one resolution."""
    absolute = relative = 0.0
    for drawn in _by_class(measured):
        widths = np.log([outline.extent.max() for _, outline in drawn])
        absolute += widths.var()
        relative += (widths - np.log([max(case.geometry.shape) for case, _ in drawn])).var()
    return relative < 0.9 * absolute


def _as_pretrained(measured: list[Measured], channels: int, expected: Pretraining) -> Config | None:
    """The encoder's own normalisation, for pictures of 8 bits and for those that run from 0 to 1."""
    photos = all(case.photo for case in measured)
    unit = all(case.values.min() >= 0 and case.values.max() <= 1 for case in measured)
    if channels not in (1, len(expected.mean)) or not (photos or unit):
        return None
    white, moments = 255 if photos else 1, {"mean": expected.mean, "std": expected.std}
    return {
        key: [white * float(x) for x in (values if channels > 1 else [np.mean(values)])]
        for key, values in moments.items()
    }


def _normalisation(measured: list[Measured], channels: int, fixed: bool) -> dict[str, Any]:
    """Pictures and CT have a scale that means the same in every image. MR and raw sensor counts don't."""
    values = np.concatenate([np.resize(case.values, (channels, case.values.shape[1])) for case in measured], 1)
    hounsfield = [np.mean((case.values > -1100) & (case.values < -800)) > 0.02 for case in measured]
    ct = all(case.modality == "CT" for case in measured) or np.mean(hounsfield) > 0.8
    near = np.concatenate([case.near_values for case in measured])
    if ct and all(len(case.values) == 1 for case in measured) and near.size and np.ptp(near) > 0:
        low, high = np.quantile(near, [0.005, 0.995])
        clip = [round(float(low)) - 50, round(float(high)) + 50]
        near = near.clip(clip[0], clip[1])
        return {"clip": clip, "mean": _rounded([near.mean()]), "std": _rounded([near.std()])}
    if all(case.photo for case in measured):
        return {"mean": _rounded(values.mean(1)), "std": _rounded(np.maximum(values.std(1), 1))}
    if fixed:
        return {"mean": _rounded(values.mean(1)), "std": _rounded([spread or 1 for spread in values.std(1)])}
    return {"normalisation": "per-image"}


def _rounded(values: Any) -> list[float]:
    return [float(f"{value:.5g}") for value in values]


def _box(shape: np.ndarray, spacing: np.ndarray, pixels: int) -> np.ndarray:
    """Sides that the network's halvings divide, shortened where longest in space until they hold at most `pixels`."""
    unit = np.maximum(16 // 2 ** np.floor(np.log2(spacing / spacing.min())), 2)
    unit = np.where(shape > 16, unit, np.minimum(unit, 4))
    if len(shape) == 3:  # where padding a small volume to 16 could double the work
        unit = np.where(shape > 64, unit, np.minimum(unit, 8))
    shape = np.ceil(shape / unit) * unit
    while shape.prod() > pixels and (shape > unit).any():
        longest = np.where(shape > unit, shape * spacing, 0)
        shape -= unit * (longest > 0.99 * longest.max())
    return shape.astype(int)


def _patch(measured: list[Measured], shapes: np.ndarray, spacing: np.ndarray, budget: _Budget) -> list[int]:
    """Room for most outlines and their surroundings; the whole image where that is nearly as small."""
    image = np.quantile(shapes, 0.75, axis=0)
    if len(image) == 3:  # rounded up on three axes, a patch would be a third padding, so it is cut a little instead
        inside = np.median(shapes, 0) // 8 * 8
        image = np.where(inside >= _NEARLY_WHOLE * image, inside, image)
    lengths = [
        np.max(outline.extent * shape / case.geometry.shape * spacing)
        for case, shape in zip(measured, shapes, strict=True)
        for outline in case.outlines
    ]
    wanted = max(2 * np.quantile(lengths, 0.8), 48 * spacing.min()) / spacing if lengths else image
    return _box(np.where(wanted > 0.7 * image, image, wanted.round(3)), spacing, budget.patch_pixels).tolist()


def _network(
    patch: tuple[int, ...], spacing: np.ndarray, hardware: Hardware, given: Config, encoder: Pretraining | None
) -> Config:
    if given.get("encoder", _ENCODER) and len(patch) == 2:
        widths = (32, 48, 64, 128, 192, 256) if hardware.accelerated else (16, 32, 64, 96, 128)
        return {"encoder": _ENCODER, "widths": widths[: encoder.stages + 1] if encoder else widths} | given
    widths = given.get("widths") or ((32, 64, 128, 256, 320, 320) if hardware.accelerated else (16, 32, 64, 96, 128))
    sides, steps, strides = np.array(patch), spacing, []
    for _ in widths[1:]:
        # Thick slices wait until the other axes are as coarse, and no axis is halved below three pixels.
        divisible = (sides >= 6) & (sides % 2 == 0)
        halved = divisible & (steps < 2 * steps.min(initial=np.inf, where=divisible))
        strides.append((1 + halved).tolist())
        sides, steps = sides // (1 + halved), steps * (1 + halved)
    return {"widths": widths, "strides": strides} | given


def _training(
    patch: tuple[int, ...], tile: np.ndarray, cases: int, budget: _Budget, cropped: bool, shards: int
) -> Config:
    fewest = 4 if len(patch) == 2 else 2
    widening = min(shards, _MOST_WIDENED)
    each = int(np.clip(budget.batch_pixels // math.prod(patch), fewest, 64))
    return {
        "patch": patch,
        "tile": tile.tolist(),
        "batch": widening * min(each, max(2, max(fewest, cases // 4) // widening)),
        "shards": shards,
        "optimiser": "muon",
        "schedule": "averaged",
        "tile_share": 0.1 if cropped else 0.0,
        "head_rate": _HEAD_RATE,
    }


def _one_sided(offsets: np.ndarray, allowed: float) -> bool:
    return bool(abs(offsets.mean()) > allowed + 2 * offsets.std() / math.sqrt(len(offsets)) + 0.01)


def _symmetric(measured: list[Measured], axis: int) -> bool:
    """Whether no class keeps to one side of the image, as sky does, or of another class, as a left vocal fold does."""
    for drawn in _by_class(measured):
        centres = np.array([outline.centre[axis] for _, outline in drawn])
        # Within its spread of the middle, a class overlaps its mirror image, so it has no twin there.
        if _one_sided(centres, math.sqrt(centres.var() + np.mean([o.spread[axis] ** 2 for _, o in drawn]))):
            return False
    pairs = defaultdict(list)
    for case in measured:
        by_label = {outline.label: outline for outline in case.outlines}
        for first, second in itertools.combinations((by_label[label] for label in sorted(by_label)), 2):
            apart, width = first.centre[axis] - second.centre[axis], first.spread[axis] + second.spread[axis]
            pairs[first.label, second.label].append((apart, width))
    seen_together = (np.array(pair).T for pair in pairs.values() if len(pair) >= 5)
    return not any(_one_sided(apart, math.hypot(apart.std(), width.mean() / 2)) for apart, width in seen_together)


def _zoom(measured: list[Measured]) -> float:
    """Where structures vary much in size, a new patient's may lie far outside those of a small study."""
    spreads = [
        np.log([np.max(outline.extent * (case.geometry.spacing or 1)) for case, outline in drawn]).std()
        for drawn in _by_class(measured)
    ]
    return round(float(np.clip(2 * np.median(spreads or [0]), 0.2, 0.45)), 2)


def _augmentation(measured: list[Measured], cases: int, shape: np.ndarray, spacing: np.ndarray, is_ct: bool) -> Config:
    flips = [axis for axis in range(len(shape)) if _symmetric(measured, axis)]
    pairs = [(0, 1)] if len(shape) == 2 else [(0, 1), (1, 2), (0, 2)]
    plane = min(pairs, key=lambda pair: (max(spacing[axis] for axis in pair), np.ptp(np.log(shape[list(pair)]))))
    upright = not set(plane) <= set(flips) or not math.isclose(spacing[plane[0]], spacing[plane[1]], rel_tol=0.05)
    decided = {"flips": flips, "plane": plane, "transpose": not upright, "rotation": _TILT if upright else 45.0}
    intensity = 0.25 if is_ct else 0.7  # Hounsfield units mean the same in every scan, and other values don't
    varied = {"zoom": _zoom(measured) if len(shape) == 2 else 0.1, "shift": 0.06, "intensity": intensity}
    return decided | (varied if cases < _FEW_CASES else {"zoom": 0.15})


def without_one_sided_flips(plan: Plan, measured: list[Measured]) -> Plan:
    """For a plan that was made for other classes: no axis is mirrored along which one of these keeps to one side."""
    slices, old = plan.input.slices, plan.augmentation
    seen = measured if slices is None else [case.within_slices(slices) for case in measured]
    flips = tuple(axis for axis in old.flips if _symmetric(seen, axis))
    in_plane = any(axis in old.flips and axis not in flips for axis in old.plane)
    upright = {"transpose": False, "rotation": min(old.rotation, _TILT)} if in_plane else {}
    return plan.model_copy(update={"augmentation": old.model_copy(update={"flips": flips} | upright)})
