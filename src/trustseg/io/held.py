"""Images and masks that the user holds in memory. Each is read as the same one would be from its file."""

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import LPS_TO_RAS
from trustseg.image import Image, ImageRef
from trustseg.io.formats import arrays
from trustseg.io.formats.arrays import FEW_CHANNELS, VOLUME, Form, forms_of
from trustseg.io.formats.voxels import joined_channels
from trustseg.io.limits import check_size
from trustseg.io.masks.mask import MaskRef

TAKEN = "Give a path, a NumPy array, a torch tensor, or an image of nibabel, SimpleITK, MONAI or TorchIO."


@dataclass(frozen=True, slots=True)
class Held:
    """A reference to an image or mask in memory, which is fetched for each reading so that not all are held at once."""

    name: str  # such as cases[3]['image'], for messages
    digest: str  # of its content, which can't change
    fetch: Callable[[], Any] = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class HeldImage(ImageRef):
    """A reference to an image in memory. It has no `paths`."""

    held: Held
    spacing: tuple[float, ...] | None = None

    def __str__(self) -> str:
        return self.held.name


@dataclass(frozen=True, slots=True, kw_only=True)
class HeldMask(MaskRef):
    """A reference to a mask in memory. Its `path` is only its name in messages."""

    held: Held

    @property
    def paths(self) -> tuple[()]:
        return ()


def is_a(value: Any, module: str, kind: str) -> bool:
    """Test a value's class without importing its module: if nobody has imported it, the value can't be of it."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def is_placed(value: Any) -> bool:
    """Whether a value is an image with a position in space: one of nibabel, SimpleITK, MONAI or TorchIO."""
    is_known = is_a(value, "nibabel.spatialimages", "SpatialImage") or is_a(value, "SimpleITK", "Image")
    return is_known or _tensor_affine(value) is not None


def placed_image(value: Any, name: str) -> Image | None:
    """Read an image that has a position, in its library's axis order. None for anything else."""
    if not is_placed(value):
        return None
    from trustseg.io.formats import metaimage, nifti  # late, since nibabel is slow to import

    if is_a(value, "SimpleITK", "Image"):
        return metaimage.from_itk(value, name)
    affine = _tensor_affine(value)
    return nifti.from_nibabel(value if affine is None else _as_nibabel(value, affine, name), name)


def image_in(value: Any) -> Any:
    """Take the image out of a dict, or the intensity images out of a TorchIO subject. Return anything else as it is."""
    if not isinstance(value, Mapping) or hasattr(value, "affine"):
        return value
    if "image" in value:
        return value["image"]
    images = [part for part in value.values() if getattr(part, "type", None) == "intensity"]
    return images[0] if len(images) == 1 else images or value


def _tensor_affine(value: Any) -> np.ndarray | None:
    """Return the RAS affine of a MONAI MetaTensor or a TorchIO image, if it is one image and has one of its own.

    Both libraries give the identity to a tensor that came without a position.
    """
    is_torchio = isinstance(value, Mapping) and hasattr(value, "affine")
    if not (is_torchio or (is_a(value, "torch", "Tensor") and hasattr(value, "affine"))):
        return None
    meta, stated = getattr(value, "meta", {}), np.asarray(value.affine, float)
    if (len(value.shape) > 4 and value.shape[0] > 1) or stated.size > 16:
        return None
    stated = stated.reshape(stated.shape[-2:])
    axes = len(stated) - 1
    from_file = getattr(value, "path", None) or "original_affine" in meta
    if np.array_equal(stated, np.eye(axes + 1)) and not from_file:
        return None
    affine = np.eye(4)
    affine[:axes, :axes] = stated[:axes, :axes]
    affine[:axes, 3] = stated[:axes, axes]
    return LPS_TO_RAS @ affine if "LPS" in str(meta.get("space")) else affine


def _as_nibabel(tensor: Any, affine: np.ndarray, name: str) -> Any:
    """MONAI and TorchIO put the channels first, but MONAI's LoadImage leaves the axes as the file has them."""
    import nibabel

    array = as_array(tensor.data, name)
    array = array[0] if array.ndim > 4 or (array.ndim == 4 and np.ndim(tensor.affine) == 3) else array
    stored = tuple(np.ravel(getattr(tensor, "meta", {}).get("spatial_shape", ())))
    as_loaded = bool(stored) and array.shape[: len(stored)] == stored
    spatial = len(stored)
    if not as_loaded:
        has_channels = array.ndim == 4 or (array.ndim == 3 and len(array) <= FEW_CHANNELS)
        array = np.moveaxis(array, 0, -1) if has_channels else array
        spatial = array.ndim - has_channels
    if spatial == 2 and array.ndim == 3:
        array = array[:, :, None]
    dtype = {"bool": np.uint8, "float16": np.float32}.get(array.dtype.name, array.dtype)
    return nibabel.Nifti2Image(array.astype(dtype, copy=False), affine, dtype=dtype)


def as_array(value: Any, name: str, fix: str = TAKEN, picture: bool = False) -> np.ndarray:
    """Convert a tensor or any array-like to a NumPy array. With `picture`, a PIL image is converted to RGB first."""
    if isinstance(value, list | tuple) and any(is_a(part, "torch", "Tensor") for part in value):
        value = [as_array(part, name, fix) for part in value]
    if is_a(value, "torch", "Tensor"):
        value = value.detach().cpu()
        value = value.float() if value.dtype == sys.modules["torch"].bfloat16 else value
    if picture and is_a(value, "PIL.Image", "Image") and value.mode in ("P", "RGBA", "CMYK", "YCbCr", "HSV"):
        value = value.convert("RGB")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array: {error}", fix) from error
    if not array.ndim or array.dtype.kind in "OUS":
        raise InputError(f"{name} is {described(value)}, not an array of numbers.", fix)
    check_size(name, array.shape)
    return array


def described(value: Any) -> str:
    return "None" if value is None else f"of the type {type(value).__name__}"


def image_of(value: Any, name: str, form: Form | None = None) -> Image:
    """Read one image, or a list of its channels. `form` says whether a third axis holds slices or channels."""
    if image := placed_image(value, name):
        return image
    if _is_channels(value):
        names = [f"{name}[{index}]" for index in range(len(value))]
        return joined_channels(map(image_of, value, names), names)
    image = arrays.from_stored(as_array(value, name, picture=True), name, form)
    return replace(image, notes=()) if form else image  # its mask has left no doubt


def read_held(ref: HeldImage) -> Image:
    image = image_of(ref.held.fetch(), ref.held.name, ref.form)
    if ref.spacing is None:
        return image
    if (own := image.geometry.spacing) and not (len(own) == len(ref.spacing) and np.allclose(own, ref.spacing, 1e-3)):
        cause = f"{ref} has the spacing {tuple(round(step, 4) for step in own)} of its own, but is given {ref.spacing}."
        raise InputError(cause, "Give a spacing only for arrays and tensors, or mend the image's header.")
    return with_spacing(image, ref.spacing, str(ref))


def held_forms(ref: HeldImage) -> list[Form]:
    """List the forms that an array may have. Very few planes count as a volume only if it has a 3D spacing."""
    with suppress(InputError):
        value = ref.held.fetch()
        if not (_is_channels(value) or is_placed(value)):
            forms = forms_of(as_array(value, "", picture=True).shape)
            if ref.spacing:
                return [form for form in forms if form[0] == len(ref.spacing)]
            return [form for form in forms if form != VOLUME or max(count for _, count in forms) > FEW_CHANNELS]
    return []


def _is_channels(value: Any) -> bool:
    """Whether a value is a list of images, one for each channel. Nested lists of numbers are one array."""
    return isinstance(value, list | tuple) and bool(value) and not isinstance(value[0], list | tuple | int | float)


def with_spacing(image: Image, spacing: Sequence[float], name: str) -> Image:
    steps, axes = as_spacing(spacing), len(image.geometry.shape)
    if len(steps) != axes:
        raise InputError(
            f"The spacing can't be {steps}: {name} has {axes} spatial axes.", "Give one length for each spatial axis."
        )
    return replace(image, geometry=replace(image.geometry, spacing=steps))


def as_spacing(spacing: Any) -> tuple[float, ...]:
    try:
        steps = () if isinstance(spacing, str) else tuple(map(float, spacing))
    except (TypeError, ValueError):
        steps = ()
    if not steps or not all(0 < step < np.inf for step in steps):
        raise InputError(f"The spacing can't be {spacing}.", "Give one length above 0 for each spatial axis.")
    return steps


def content_digest(value: Any, name: str) -> str:
    """Hash an image's values and position. Raises InputError for whatever is no image."""
    if _is_channels(value):
        parts = (content_digest(part, f"{name}[{index}]") for index, part in enumerate(value))
        return hashlib.sha256("".join(parts).encode()).hexdigest()
    image = placed_image(value, name)
    array, affine = (image.array, image.geometry.affine) if image else (as_array(value, name), None)
    place = image and image.geometry.spacing, None if affine is None else affine.tolist()
    digest = hashlib.sha256(repr((array.shape, array.dtype.str, place)).encode())
    digest.update(
        np.ascontiguousarray(array.T if image and image.geometry.columns_first else array).view(np.uint8).data
    )
    return digest.hexdigest()
