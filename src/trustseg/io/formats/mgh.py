"""FreeSurfer's MGH and MGZ. Their voxels lie as NIfTI's do, so they are read as NIfTI and get results in NIfTI."""

from pathlib import Path

import nibabel
from nibabel.freesurfer.mghformat import MGHHeader, header_dtype

from trustseg.image import Image
from trustseg.io.formats import nifti


def read(path: Path) -> Image:
    with nifti.open_file(path) as file:
        stored = MGHHeader(file.read(header_dtype.itemsize))
    header = nibabel.Nifti2Header(endianness=">")
    header.set_data_shape(stored.get_data_shape())
    header.set_data_dtype(stored.get_data_dtype())
    header.set_xyzt_units("mm")
    header.set_sform(stored.get_affine(), "scanner")
    header.set_qform(stored.get_affine(), "scanner")
    return nifti.read_with(path, header, path, stored.get_data_offset())
