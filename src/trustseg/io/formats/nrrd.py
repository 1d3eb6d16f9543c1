"""NRRD, in SimpleITK's axis order (z, y, x). An axis of layers or components becomes the channels."""

import math
from itertools import takewhile
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from trustseg.geometry import LPS_TO_RAS, Geometry, known_spacing
from trustseg.image import Image
from trustseg.io.formats.voxels import MILLIMETRES, UNITLESS, check_axes, make_image, millimetres, write_deflated
from trustseg.io.limits import DEFLATE_RATIO, check_size
from trustseg.io.text import decode

_SPATIAL_KINDS = ("domain", "space", "???", "none")
_RATIOS = {"gzip": DEFLATE_RATIO, "gz": DEFLATE_RATIO, "bzip2": math.inf, "bz2": math.inf}
_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), np.eye(4)),
    **dict.fromkeys(("left-anterior-superior", "las"), np.diag([-1.0, 1, 1, 1])),
}  # any other space is taken as LPS, as ITK does


def read_header(path: Path) -> dict[str, Any]:
    """The header's fields as pynrrd gives them, with text that is not ASCII kept."""
    with path.open("rb") as file:
        return _parse_header(file)[0]


def read(path: Path) -> Image:
    with path.open("rb") as file:
        header, guess = _parse_header(file)
        data_name = header.get("data file", header.get("datafile"))
        holds = (path.parent / data_name if data_name else path).stat().st_size
        check_size(path, header["sizes"].tolist(), capacity=holds * _RATIOS.get(header["encoding"], 1))
        spatial = _spatial_axes(header)
        check_axes(path, len(spatial))
        array = nrrd.read_data(header, file, str(path))
    stored = _stored_grid(header, spatial[::-1])
    units = _units(header, spatial[::-1])
    grid = _in_millimetres(stored, [millimetres(unit, 1) for unit in units])
    unknown = [unit for unit in dict.fromkeys(units) if unit and grid.spacing and math.isnan(millimetres(unit))]
    notes = tuple(f"Its unit of length, '{unit}', is unknown, and was taken for millimetres." for unit in unknown)
    others = [axis for axis in range(array.ndim) if axis not in spatial]
    array = array.transpose(*others, *spatial[::-1]).reshape(-1, *grid.shape)
    if guess:
        notes += (guess,)
    return make_image(path, array, grid, "nrrd", notes, header=(stored, _space_dimension(header), units))


def write(path: Path, array: np.ndarray, like: Image) -> None:
    """Write (*spatial), or (K, *spatial) as K components a voxel."""
    # Not by a library, which needs a second copy of the map in memory: 400 MiB against 26, as measured.
    grid, dimension, units = like.header or (like.geometry, 3, [])
    list_axes = array.ndim - len(like.geometry.shape)  # 1 where an axis of components comes first in the file
    voxels = np.moveaxis(array.reshape(-1, *grid.shape), 0, -1)
    sizes = voxels.shape[::-1][1 - list_axes :]
    fields = {
        "type": "float" if array.dtype.kind == "f" else array.dtype.name,
        "dimension": len(sizes),
        "sizes": " ".join(map(str, sizes)),
        **_position_fields(grid, dimension, units, list_axes),
        "kinds": " ".join(["list"] * list_axes + ["domain"] * len(grid.shape)),
        "endian": "little",
        "encoding": "gzip",
    }
    with path.open("wb") as file:
        file.write("".join(["NRRD0004\n", *(f"{key}: {value}\n" for key, value in fields.items()), "\n"]).encode())
        write_deflated(file, voxels, gzip=True)


def _parse_header(file: Any) -> tuple[dict[str, Any], str]:
    """The fields, and a note if their encoding was guessed. pynrrd alone would drop whatever is not ASCII."""
    lines: list[bytes] = list(takewhile(bytes.strip, file))
    text, guess = decode(b"".join(lines), f"The header of {file.name}")
    return dict(nrrd.read_header(iter(text.split("\n")))), guess


def _directions(header: dict[str, Any]) -> dict[int, np.ndarray]:
    rows = enumerate(header.get("space directions", ()))
    return {axis: np.array(row) for axis, row in rows if row is not None and np.isfinite(row).all()}


def _space_dimension(header: dict[str, Any]) -> int:
    return min(3, max((len(row) for row in _directions(header).values()), default=3))


def _spatial_axes(header: dict[str, Any]) -> list[int]:
    """The file's spatial axes, fastest first. A fourth one is time."""
    sizes = header["sizes"]
    if directions := _directions(header):
        return list(directions)[:3]
    if "kinds" in header:
        return [axis for axis, kind in enumerate(header["kinds"]) if kind.lower() in _SPATIAL_KINDS][:3]
    return [1, 2, 3] if len(sizes) == 4 and sizes[0] < sizes[3] else list(range(len(sizes)))[:3]


def _units(header: dict[str, Any], axes: list[int]) -> list[str]:
    """Those of the space's axes if the file has a position, and otherwise those of the array's."""
    if _directions(header):
        return list(header.get("space units", []))[:3]
    return [header["units"][axis] for axis in axes] if "units" in header else []


def _in_millimetres(stored: Geometry, scales: list[float]) -> Geometry:
    if not scales or not stored.spacing:
        return stored
    if stored.affine is None:
        return Geometry(stored.shape, known_spacing(np.resize(scales, len(stored.shape)) * stored.spacing))
    scaled = Geometry.placed(stored.shape, np.diag([*np.resize(scales, 3), 1]) @ stored.affine)
    return scaled.or_at(stored, UNITLESS, itk=True)


def _stored_grid(header: dict[str, Any], axes: list[int]) -> Geometry:
    """In the file's own unit of length."""
    shape = tuple(int(header["sizes"][axis]) for axis in axes)
    directions = _directions(header)
    if not directions:
        steps = header.get("spacings", [math.nan] * len(header["sizes"]))
        return Geometry(shape, known_spacing([abs(steps[axis]) for axis in axes]))
    count = _space_dimension(header)
    affine = np.diag([0.0, 0, 0, 1])
    affine[:count, : len(axes)] = np.transpose([directions[axis][:count] for axis in axes])
    affine[:count, 3] = header.get("space origin", np.zeros(3))[:count]
    space = header.get("space", "").lower().removesuffix("-time")
    return Geometry.placed(shape, _TO_RAS.get(space, LPS_TO_RAS) @ affine)


def _position_fields(grid: Geometry, dimension: int, units: list[str], list_axes: int) -> dict[str, str]:
    """In the image's own unit, since ITK ignores units and would not lay millimetres on microns."""
    if grid.spacing is None:
        return {}
    symbols = [f'"{next(key for key, size in MILLIMETRES.items() if size == millimetres(unit, 1))}"' for unit in units]
    if grid.affine is None:
        spacings = {"spacings": " ".join(["nan"] * list_axes + list(map(str, grid.spacing[::-1])))}
        return spacings | ({"units": " ".join(['""'] * list_axes + symbols[::-1])} if units else {})
    columns = [nrrd.format_vector(column) for column in (LPS_TO_RAS @ grid.affine)[:dimension].T]
    return {
        **({"space": "left-posterior-superior"} if dimension == 3 else {"space dimension": str(dimension)}),
        "space directions": " ".join(["none"] * list_axes + columns[: len(grid.shape)][::-1]),
        "space origin": columns[3],
        **({"space units": " ".join((symbols * 3)[:dimension])} if units else {}),
    }
