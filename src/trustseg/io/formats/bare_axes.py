"""Arrays of three axes that their file doesn't name: a volume, or a 2D image with channels.

The mask or the model decides, for up to 64 planes. Where neither does, a TIFF's pages are slices, and planes that are
stored as colours are channels. A TIFF with ImageJ's or OME's axes leaves no doubt.
"""

Form = tuple[int, int]  # how many spatial axes, and how many channels

VOLUME: Form = (3, 1)
FEW_CHANNELS = 4  # an axis this short is more likely the channels
_MOST_CHANNELS = 64  # an axis that is longer is one of space


def forms_of(shape: tuple[int, ...]) -> list[Form]:
    """What such an array may be, in the order in which to try its mask on each. Empty if there is no doubt.

    Three planes of a mask would also pass for colours, so a volume is tried first, unless colours would come last.
    """
    if len(shape) != 3 or not 1 < (count := min(shape[0], shape[2])) <= _MOST_CHANNELS:
        return []
    return [(2, count), VOLUME] if channels_last(shape) and count <= FEW_CHANNELS else [VOLUME, (2, count)]


def channels_last(shape: tuple[int, ...]) -> bool:
    return shape[-1] <= shape[0]


def choose(shape: tuple[int, ...], wanted: Form | None, usually_channels: bool) -> tuple[bool, tuple[str, ...]]:
    """Whether the shorter of the outer axes is the channels, and a note unless the array is plainly a volume."""
    channels = wanted != VOLUME if wanted in forms_of(shape) else usually_channels
    length = min(shape[0], shape[-1])
    taken = "the channels, not for slices" if channels else "slices, not for channels"
    note = f"It doesn't name its axes. Its axis of length {length} was taken for {taken}."
    return channels, (note,) * (length > 1 and (channels or usually_channels))
