"""From the channels of another model's probabilities or logits to the probabilities of a structure's classes."""

from collections.abc import Callable

import numpy as np
from scipy import special

from trustseg.arrays import in_c_order
from trustseg.errors import InputError
from trustseg.io.masks.segments import quoted
from trustseg.io.predictions.coding import Coding, Labels, Table, Target, channel_tables, class_of, table_by_name
from trustseg.io.predictions.names import organ_key
from trustseg.io.predictions.nnunet import MASKS_ALONE
from trustseg.io.predictions.output import ROUNDING, Output


def match_channels(
    channels: np.ndarray, output: Output, labels: Labels, target: Target, coding: Coding
) -> tuple[np.ndarray, Table]:
    """Return the stored channels that count, and the class of each of the model's labels, its background's included."""
    values = sorted({0, *(value for each in labels.values() for value in each)})
    regions = [name for name in labels if any(labels[name])]
    if len(channels) == len(regions) < len(values) and any(len(labels[name]) > 1 for name in regions):
        channels = channels[[_own_region(regions, output, target, coding)]]
        table = {"0": 0, "1": 1}
    elif coding.by_name and labels:
        named = table_by_name(labels, coding.names) or {}
        table = {str(channel): class_of(str(value), named) or 0 for channel, value in enumerate(values)}
    elif len(coding.channels) - len(channels) in (0, 1):
        table = coding.channels
    else:
        lacks_background = len(channels) in (1, len(target.classes) - 1)
        count = len(channels) + 1 if lacks_background else len(channels)
        table = next(iter(channel_tables(count, target, coding.values)), {})
    if len(table) - len(channels) not in (0, 1):
        raise InputError(
            f"{output.path} has {len(channels)} channel(s), but there are {len(target.classes)} classes: "
            f"{quoted(target.classes)}.",
            "Save a channel for each class in that order, with or without the background. Or name the channels "
            f'in a dataset.json beside the outputs, as in {{"labels": {{"{target.classes[1]}": 1, "other": 2}}}}.',
        )
    return channels, table


def class_probabilities(channels: np.ndarray, table: Table, output: Output, coding: Coding, classes: int) -> np.ndarray:
    """Turn (C, *spatial) as stored, or a slab of them, into (K, *spatial) float32 that sum to 1."""
    stack = np.zeros((len(table), *channels.shape[1:]), np.float32)
    has_background = len(table) == len(channels)
    convert = converter(channels, output, coding, has_background)
    for slot, channel in zip(stack[-len(channels) :], channels, strict=True):
        probability = convert(in_c_order(channel).astype(np.float32, copy=False))
        np.copyto(slot, probability, where=probability > 0)  # memory that stays 0 is never taken up
    if has_background and coding.kind == "probabilities":
        _check_sums(stack, output)
    stack = _normalised(stack) if has_background and coding.kind != "labels" else add_background(stack)
    if list(table.values()) == list(range(classes)):
        return stack
    merged = np.zeros((classes, *stack.shape[1:]), np.float32)
    for index, channel in zip(table.values(), stack, strict=True):
        merged[index] += channel
    return merged


def add_background(stack: np.ndarray) -> np.ndarray:
    """Give the first of (K, *spatial) probabilities what the others leave. Classes that overlap share their pixels."""
    stack[0] = (1 - stack[1:].sum(0)).clip(0)
    return _normalised(stack)


def _normalised(stack: np.ndarray) -> np.ndarray:
    total = stack.sum(0)
    for channel in stack:
        np.divide(channel, total, out=channel, where=channel > 0)
    return stack


def _check_sums(stack: np.ndarray, output: Output) -> None:
    total = stack.sum(0)
    worst = max(float(total.min()), float(total.max()), key=lambda value: abs(value - 1))
    integer_rounding = 0 if output.is_float else len(stack) / 255
    if abs(worst - 1) > 2 * ROUNDING + integer_rounding:
        raise InputError(
            f"The probabilities in {output.path} sum to {worst:.3g} at some pixels, not to 1.",
            "Save the output of a softmax. If the classes may overlap, save each as a structure of its own.",
        )


def converter(
    channels: np.ndarray, output: Output, coding: Coding, has_background: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from one channel to its probabilities, which a softmax has yet to divide by their sum."""
    if coding.kind == "logits" and has_background:
        top = channels.max(0)
        return lambda channel: np.exp(channel - top)
    if coding.kind == "logits" and output.lowest < 0:
        return special.expit
    if coding.kind == "labels" and channels.dtype.kind != "f":  # a mask for each class
        return lambda channel: channel != 0
    low, high = float(channels.min()), float(channels.max())
    scale = coding.float_scale if output.is_float else coding.integer_scale
    if low < -ROUNDING * scale or high > (1 + ROUNDING) * scale:
        raise InputError(
            f"{output.path} holds values from {low:.4g} to {high:.4g}, which are neither labels, nor logits, nor "
            f"probabilities from 0 to {scale} like those of the other outputs.",
            "Save every output in the same way. Resize a mask by its nearest pixel, so that it keeps whole numbers.",
        )
    return lambda channel: (channel / scale).clip(0, 1)


def _own_region(regions: list[str], output: Output, target: Target, coding: Coding) -> int:
    """Return the channel of a structure among nnU-Net's regions, which overlap and have a sigmoid each."""
    own = [channel for channel, name in enumerate(regions) if organ_key(name) in coding.names]
    if len(own) != 1 or len(target.classes) > 2:
        raise InputError(
            f"{output.path} holds the overlapping regions {quoted(regions)}, not the classes {quoted(target.classes)}.",
            f"Make each region a structure of the study, under the same name. {MASKS_ALONE}",
        )
    return own[0]
