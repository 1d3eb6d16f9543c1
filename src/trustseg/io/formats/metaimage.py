"""MetaImage (.mha, and .mhd with its data file), in SimpleITK's axis order (z, y, x)."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError, require
from trustseg.geometry import LPS_TO_RAS, Geometry
from trustseg.image import Image
from trustseg.io.formats.voxels import check_axes, make_image, write_deflated
from trustseg.io.limits import DEFLATE_RATIO, check_size

_TYPES = {"uint8": "MET_UCHAR", "uint16": "MET_USHORT", "int32": "MET_INT", "float32": "MET_FLOAT"}
_BYTES = {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "FLOAT": 4, "DOUBLE": 8, "LONG_LONG": 8}


def read(path: Path) -> Image:
    _check_header(path)
    itk = require("SimpleITK", "itk", f"Reading {path}")
    try:
        stored = itk.ReadImage(str(path), imageIO="MetaImageIO")
    except RuntimeError as error:  # its message is mostly the place in ITK's source
        raise ValueError("its header does not match its data") from error
    return from_itk(stored, path)


def from_itk(stored: Any, path: Path | str) -> Image:
    import SimpleITK

    count = stored.GetDimension()
    ndim = min(count, 3)
    steps = np.reshape(stored.GetDirection(), (count, count)) * stored.GetSpacing()
    affine = np.diag([0.0, 0, 0, 1])
    affine[:ndim, :ndim] = steps[:ndim, :ndim][:, ::-1]
    affine[:ndim, 3] = stored.GetOrigin()[:ndim]
    grid = Geometry.placed(stored.GetSize()[:ndim][::-1], LPS_TO_RAS @ affine)
    array = SimpleITK.GetArrayFromImage(stored).reshape(-1, *grid.shape, stored.GetNumberOfComponentsPerPixel())
    return make_image(path, np.moveaxis(array, -1, 1).reshape(-1, *grid.shape), grid, "metaimage", header=grid)


def write(path: Path, array: np.ndarray, like: Image) -> None:
    """Write (*spatial), or (K, *spatial) as K components a voxel."""
    # Not by a library, which needs a second copy of the map in memory: 400 MiB against 26, as measured.
    grid = like.header or like.geometry
    voxels = np.moveaxis(array.reshape(-1, *grid.shape), 0, -1)
    fields = {
        "ObjectType": "Image",
        "NDims": len(grid.shape),
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        **_position_fields(grid),
        "DimSize": " ".join(map(str, grid.shape[::-1])),
        "ElementNumberOfChannels": voxels.shape[-1],
        "ElementType": _TYPES[array.dtype.name],
        "CompressedData": True,
    }
    ending = "CompressedDataSize = {:<20}\nElementDataFile = LOCAL\n"
    with path.open("wb") as file:
        ending_start = file.write("".join(f"{key} = {value}\n" for key, value in fields.items()).encode())
        data_start = ending_start + file.write(ending.format(0).encode())
        write_deflated(file, voxels, gzip=False)
        size = file.tell() - data_start
        file.seek(ending_start)
        file.write(ending.format(size).encode())


def read_header(path: Path) -> tuple[dict[str, str], int]:
    """The header's fields, and its length in bytes."""
    fields = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields and (line := file.readline()):
            key, _, value = os.fsdecode(line).partition("=")  # its only text is a file name, which ITK opens as bytes
            fields[key.strip()] = value.strip()
        return fields, file.tell()


def _check_header(path: Path) -> None:
    """Hold the header to the limits and to the bytes that are there, before ITK allocates what it claims."""
    fields, length = read_header(path)
    holds: float = path.stat().st_size - length
    if missing := {"DimSize", "ElementType", "ElementDataFile"} - set(fields):
        raise InputError(f"{path} is cut off or damaged: it has no {min(missing)}.", "Copy or export it again.")
    sizes = [int(size) for size in fields["DimSize"].split()]
    check_axes(path, min(len(sizes), 3))
    data_name = fields["ElementDataFile"]
    if data_name.startswith("LIST") or re.search(r"%\d*d", data_name):  # one file a slice
        holds = math.inf
    elif data_name.upper() != "LOCAL":
        holds = (path.parent / data_name).stat().st_size
    if fields.get("CompressedData", "").lower() == "true":
        check_size(path, sizes, 0, capacity=holds - int(fields.get("CompressedDataSize", 0)))
        holds *= DEFLATE_RATIO
    channels = int(fields.get("ElementNumberOfChannels", 1))
    itemsize = _BYTES.get(re.sub("^MET_U?", "", fields["ElementType"]), 1)
    check_size(path, sizes if channels == 1 else [*sizes, channels], itemsize, capacity=holds)


def _position_fields(grid: Geometry) -> dict[str, str]:
    if grid.affine is None:
        return {}
    ndim = len(grid.shape)
    affine = LPS_TO_RAS @ grid.affine
    steps = affine[:ndim, :ndim].T[::-1]
    spacing = np.linalg.norm(steps, axis=1)
    fields = {"TransformMatrix": steps / spacing[:, None], "Offset": affine[:ndim, 3], "ElementSpacing": spacing}
    return {key: " ".join(map(str, value.ravel().tolist())) for key, value in fields.items()}
