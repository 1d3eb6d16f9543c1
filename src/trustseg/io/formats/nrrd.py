"""NRRD, in SimpleITK's axis order (z, y, x). An axis of layers or components becomes the channels."""

import math
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from trustseg.io.formats.voxels import MILLIMETRES, check_axes, make_image, write_deflated
from trustseg.io.geometry import LPS_TO_RAS, Geometry, known_spacing
from trustseg.io.image import Image
from trustseg.io.limits import DEFLATE_RATIO, check_size

_SPATIAL_KINDS = ("domain", "space", "???", "none")
_RATIOS = {"gzip": DEFLATE_RATIO, "gz": DEFLATE_RATIO, "bzip2": math.inf, "bz2": math.inf}
_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), np.eye(4)),
    **dict.fromkeys(("left-anterior-superior", "las"), np.diag([-1.0, 1, 1, 1])),
}  # any other space is taken as LPS, as ITK does


def read_header(path: Path) -> dict[str, Any]:
    """The header's fields as pynrrd gives them, with text that is not ASCII kept."""
    with path.open("rb") as file:
        return _parse_header(file)


def read(path: Path) -> Image:
    with path.open("rb") as file:
        header = _parse_header(file)
        data_name = header.get("data file", header.get("datafile"))
        holds = (path.parent / data_name if data_name else path).stat().st_size
        check_size(path, header["sizes"].tolist(), capacity=holds * _RATIOS.get(header["encoding"], 1))
        spatial = _spatial_axes(header)
        check_axes(path, len(spatial))
        array = nrrd.read_data(header, file, str(path))
    grid = _geometry(header, spatial[::-1])
    others = [axis for axis in range(array.ndim) if axis not in spatial]
    array = array.transpose(*others, *spatial[::-1]).reshape(-1, *grid.shape)
    return make_image(path, array, grid, "nrrd", header=(grid, _space_dimension(header)))


def write(path: Path, array: np.ndarray, like: Image) -> None:
    """Write (*spatial), or (K, *spatial) as K components a voxel."""
    grid, dimension = like.header or (like.geometry, 3)
    listed = array.ndim > len(like.geometry.shape)
    voxels = np.moveaxis(array.reshape(-1, *grid.shape), 0, -1)
    sizes = voxels.shape[::-1][0 if listed else 1 :]
    fields = {
        "type": "float" if array.dtype.kind == "f" else array.dtype.name,
        "dimension": len(sizes),
        "sizes": " ".join(map(str, sizes)),
        **_position_fields(grid, dimension, listed),
        "kinds": " ".join(["list"] * listed + ["domain"] * len(grid.shape)),
        "endian": "little",
        "encoding": "gzip",
    }
    with path.open("wb") as file:  # pynrrd would copy the whole array twice
        file.write("".join(["NRRD0004\n", *(f"{key}: {value}\n" for key, value in fields.items()), "\n"]).encode())
        write_deflated(file, voxels, gzip=True)


def _parse_header(file: Any) -> dict[str, Any]:
    lines = []
    for line in file:
        if not line.strip():
            break
        try:
            lines.append(line.decode())
        except UnicodeDecodeError:
            lines.append(line.decode("latin-1"))
    return dict(nrrd.read_header(iter(lines)))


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


def _geometry(header: dict[str, Any], axes: list[int]) -> Geometry:
    shape = tuple(int(header["sizes"][axis]) for axis in axes)
    directions = _directions(header)
    if not directions:
        units = header.get("units", [""] * len(header["sizes"]))
        steps = header.get("spacings", [math.nan] * len(units))
        return Geometry(shape, known_spacing([abs(steps[axis]) * MILLIMETRES.get(units[axis], 1) for axis in axes]))
    count = _space_dimension(header)
    affine = np.diag([0.0, 0, 0, 1])
    affine[:count, : len(axes)] = np.transpose([directions[axis][:count] for axis in axes])
    affine[:count, 3] = header.get("space origin", np.zeros(3))[:count]
    affine[:3] *= MILLIMETRES.get(header.get("space units", ["mm"])[0], 1)
    return Geometry.placed(
        shape, _TO_RAS.get(header.get("space", "").lower().removesuffix("-time"), LPS_TO_RAS) @ affine
    )


def _position_fields(grid: Geometry, dimension: int, listed: bool) -> dict[str, str]:
    if grid.affine is None:
        return {"spacings": " ".join(["nan"] * listed + list(map(str, grid.spacing[::-1])))} if grid.spacing else {}
    columns = [nrrd.format_vector(column) for column in (LPS_TO_RAS @ grid.affine)[:dimension].T]
    return {
        **({"space": "left-posterior-superior"} if dimension == 3 else {"space dimension": str(dimension)}),
        "space directions": " ".join(["none"] * listed + columns[: len(grid.shape)][::-1]),
        "space origin": columns[3],
    }
