"""NIfTI-1, NIfTI-2, Analyze and MGZ, in nibabel's axis order (i, j, k). Further axes are channels."""

import logging
import math
import re
from contextlib import suppress
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from defusedxml import ElementTree
from isal import igzip
from nibabel.freesurfer import mghformat

from trustseg.errors import InputError
from trustseg.geometry import Geometry, known_spacing, without_shear
from trustseg.image import Image
from trustseg.io.formats.voxels import SLAB_BYTES, UNITLESS, check_axes, make_image, write_deflated
from trustseg.io.limits import DEFLATE_RATIO, check_size
from trustseg.io.sniff import GZIP, NIFTI_DATA_ENDINGS, nifti_partner, reading, sniff

_NIFTI1_MAX_SIDE = 32767
_MILLIMETRES = {1: 1e3, 3: 1e-3}  # by unit code; any other is taken as millimetres
_POSITION_FIELDS = (
    "qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z",
    "sform_code", "srow_x", "srow_y", "srow_z",
)  # fmt: skip
_SCANNER = 1  # the code of a form that holds the scanner's own coordinates
_BY_QFORM = "by the qform, which differs from the sform"
_DISAGREEING = "Its qform and sform disagree, so programs differ on where it lies. The sform was used."
_UNHEARD = logging.Logger("nifti", logging.CRITICAL + 1)  # nibabel would print each field that it mends


def read(path: Path) -> Image:
    header, data_path, offset = _read_mgh_header(path) if sniff(path) == "mgh" else _read_header(path)
    shape = header.get_data_shape()
    check_axes(path, min(len(shape), 3))
    array = _read_voxels(data_path, offset, shape, header.get_data_dtype())
    return _image(path, array, header, *header.get_slope_inter())


def label_names(path: Path) -> dict[int, str]:
    """Read the names of a label map's values from the Caret table in its extension, as TotalSegmentator writes it."""
    header, _, offset = _read_header(path)
    with open_file(path) as file:
        extensions = file.read(offset)[header.sizeof_hdr :]
    if not (table := re.search(rb"<LabelTable>.*?</LabelTable>", extensions, re.DOTALL)):
        return {}
    labels = ElementTree.fromstring(table[0]).iter("Label")
    return {int(label.attrib["Key"]): (label.text or "").strip() for label in labels if int(label.attrib["Key"])}


def from_nibabel(image: Any, name: str) -> Image:
    """An image of another format than NIfTI is placed by its affine."""
    check_axes(name, min(len(image.shape), 3))
    check_size(name, image.shape)
    if isinstance(image, nibabel.Nifti1Pair):  # making it anew brings a copy of the header up to date with the affine
        header = type(image)(image.dataobj, image.affine, image.header).header
    else:
        header = nibabel.Nifti2Header()
        header.set_data_shape(image.shape)
        header["pixdim"][1:3] = image.header.get_zooms()[:2]
        header.set_sform(image.affine, "scanner")
        header.set_qform(image.affine, "scanner")
    stored = image.dataobj
    with reading(image.get_filename() or name, "NIfTI"):
        if isinstance(stored, nibabel.arrayproxy.ArrayProxy):
            return _image(name, np.asarray(stored.get_unscaled()), header, stored.slope, stored.inter)
        return _image(name, np.asarray(stored), header, None, None)


def _image(path: Path | str, array: np.ndarray, header: Any, slope: float | None, intercept: float | None) -> Image:
    array = array.reshape((*header.get_data_shape()[:3], -1), order="F")
    if array.dtype.names:  # RGB or RGBA
        array = np.concatenate([array[colour] for colour in "RGB"], axis=-1)
    elif array.dtype.kind != "c" and slope is not None and (slope != 1 or intercept):
        array = array.astype(np.float32)
        array *= slope
        array += intercept or 0
    grid = _geometry(header)
    notes = [_DISAGREEING for each in grid.alternatives if each.how == _BY_QFORM]
    return make_image(path, np.moveaxis(array, -1, 0), grid, "nifti", tuple(notes), header)


def in_scanner_space(image: Image) -> Image:
    """The image at its qform, if only that holds the scanner's coordinates, which are those of DICOM outlines."""
    qform = next((each for each in image.geometry.alternatives if each.how == _BY_QFORM), None)
    if qform is None or image.header["qform_code"] != _SCANNER or image.header["sform_code"] == _SCANNER:
        return image
    if image.geometry.is_sheared and np.allclose(qform.affine[:, 3], np.asarray(image.geometry.affine)[:, 3]):
        return image  # the qform only lacks the tilt of the gantry
    return replace(image, geometry=Geometry.placed(image.geometry.shape, qform.affine, columns_first=True))


def write(path: Path, array: np.ndarray, like: Image, top: float) -> None:
    """Write (*spatial), or (K, *spatial) with K as the fourth axis."""
    geometry = like.geometry
    if like.format == "nifti" and like.header is not None:
        shape = like.header.get_data_shape()
        shape = shape if math.prod(shape[3:]) == 1 else shape[:3]
        voxels = array.T if array.ndim == len(geometry.shape) else np.moveaxis(array, 0, -1).T
        header = _copy_position(like.header, _new_header(shape))
    else:
        if like.format == "dicom" and like.header is not None:  # as stored: viewers don't undo a magnification
            geometry = like.header.geometry.squeezed()
        shape, voxels = geometry.shape[::-1], array
        header = _set_position(geometry, _new_header(shape))
        shape = shape if geometry.affine is None else (*shape, 1)[:3]
    if geometry.is_sheared and not header["qform_code"]:  # ITK refuses a sheared sform without a qform
        header.set_qform(without_shear(header.get_sform(), 2), "scanner")
    if array.ndim > len(geometry.shape):
        shape = (*(*shape, 1)[:3], len(array))
    header["dim"] = (len(shape), *shape, *(1,) * (7 - len(shape)))
    header.set_data_dtype(array.dtype)
    header["cal_max"] = top
    header["vox_offset"] = header.single_vox_offset
    with path.open("wb") as file:
        write_deflated(file, voxels, gzip=True, prefix=header.binaryblock.ljust(header.single_vox_offset, b"\0"))


def open_file(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        packed = file.read(3) == GZIP + b"\x08"
    return igzip.IGzipFile(path) if packed else path.open("rb")


def _read_header(path: Path) -> tuple[Any, Path, int]:
    """The header, the file that holds the voxels, and where in it they start."""
    partner = nifti_partner(path)
    is_data = path.name.lower().endswith(NIFTI_DATA_ENDINGS)
    with open_file(partner if partner and is_data else path) as file:
        block = file.read(540)
    kind: Any = nibabel.Nifti2Header if block[4:7] in (b"n+2", b"ni2") else nibabel.Nifti1Header
    header = kind(block[: kind.sizeof_hdr], check=False)
    magic, offset = header["magic"].item(), int(header["vox_offset"])
    if not magic:  # Analyze keeps other things in these fields
        header["qform_code"] = header["sform_code"] = header["xyzt_units"] = 0
    header["magic"], header["vox_offset"] = kind.single_magic, kind.single_vox_offset
    header.check_fix(logger=_UNHEARD)
    if b"+" in magic:
        return header, path, max(offset, kind.single_vox_offset)
    if partner is None:
        raise InputError(f"{path} is only a header, and its .img file is missing.", "Keep both in one folder.")
    return header, path if is_data else partner, offset


def _read_mgh_header(path: Path) -> tuple[Any, Path, int]:
    """`_read_header` for FreeSurfer's MGH or MGZ. Its voxels lie as NIfTI's do, so it gets a NIfTI header."""
    with open_file(path) as file:
        stored = mghformat.MGHHeader(file.read(mghformat.header_dtype.itemsize))
    header = nibabel.Nifti2Header(endianness=">")
    header.set_data_shape(stored.get_data_shape())
    header.set_data_dtype(stored.get_data_dtype())
    header.set_xyzt_units("mm")
    header.set_sform(stored.get_affine(), "scanner")
    header.set_qform(stored.get_affine(), "scanner")
    return header, path, stored.get_data_offset()


def _read_voxels(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The voxels as one flat array. Read in slabs, because unpacking in one go would hold them twice."""
    with open_file(path) as file:
        ratio = DEFLATE_RATIO if isinstance(file, igzip.IGzipFile) else 1
        check_size(path, shape, dtype.itemsize, capacity=path.stat().st_size * ratio - offset)
        file.seek(offset)
        raw = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
        for start in range(0, len(raw), SLAB_BYTES):
            slab = raw[start : start + SLAB_BYTES]
            if file.readinto(slab.data) < len(slab):
                raise EOFError("it ends before its last voxel")
        file.read(1)  # gzip checks its sum on reaching the end
    return raw.view(dtype)


def _geometry(header: Any) -> Geometry:
    shape = header.get_data_shape()[:3]
    scale = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    stored = []
    for form in ("sform", "qform"):
        with suppress(ValueError, nibabel.spatialimages.HeaderDataError):  # a quaternion that is no rotation
            affine, code = getattr(header, f"get_{form}")(coded=True)
            stored += [Geometry.placed(shape, affine)] if code else []
    affines = [each.affine for each in stored if each.affine is not None]
    if not affines:
        return Geometry(shape, known_spacing(header["pixdim"][1 : 1 + len(shape)] * scale), columns_first=True)
    grid, *others = (Geometry.placed(shape, np.diag([scale, scale, scale, 1]) @ each, True) for each in affines)
    for qform in others:
        grid = grid.or_at(qform, _BY_QFORM, itk=header["sform_code"] != _SCANNER or grid.is_sheared)
    return grid.or_at(Geometry.placed(shape, affines[0]), UNITLESS)


def _new_header(shape: tuple[int, ...]) -> Any:
    """NIfTI-1 wherever it will do, because 3D Slicer and other ITK programs may not read NIfTI-2."""
    return (nibabel.Nifti2Header if max(shape) > _NIFTI1_MAX_SIDE else nibabel.Nifti1Header)(endianness="<")


def _copy_position(source: Any, header: Any) -> Any:
    for name in _POSITION_FIELDS:
        header[name] = source[name]
    header["pixdim"][:4] = source["pixdim"][:4]
    header["xyzt_units"] = source["xyzt_units"] & 7
    return header


def _set_position(geometry: Geometry, header: Any) -> Any:
    """Place a (slice, row, column) grid, which NIfTI stores as (column, row, slice)."""
    ndim = len(geometry.shape)
    if geometry.spacing:
        header.set_xyzt_units("mm")
        header["pixdim"][1 : 1 + ndim] = geometry.spacing[::-1]
    if geometry.affine is not None:
        affine = geometry.affine[:, [2, 1, 0, 3] if ndim == 3 else [1, 0, 2, 3]]
        header.set_sform(affine, "scanner")
        if not geometry.is_sheared:
            header.set_qform(affine, "scanner")
    return header
