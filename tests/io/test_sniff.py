import gzip
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from image_samples import OBLIQUE, ramp, save_nifti
from mask_samples import read

from trustseg.errors import InputError
from trustseg.io.read import read_image
from trustseg.io.write import write_map


def save_rois(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("0012-0034.roi", b"Iout\0\xe4")


def save_volume(path):
    sitk.WriteImage(sitk.GetImageFromArray(ramp(3, 4, 5)), path)


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("a.gipl", save_volume, "a GIPL volume"),
        ("a.gipl.gz", save_volume, "a GIPL volume"),
        ("a.mnc", save_volume, "a MINC 2"),
        ("a.vtk", save_volume, "a VTK file"),
        ("a.mrc", save_volume, "an MRC volume"),
        ("a.mnc", b"CDF\x01\0\0\0\0", "a MINC 1"),
        ("a.roi", b"Iout\0\xe4\x07\0", "an ImageJ ROI"),
        ("RoiSet.zip", save_rois, "a set of ImageJ ROIs"),
        ("a.png", b'{"type": "FeatureCollection", "features": []}', "a GeoJSON file"),
        ("a.nrrd.gz", gzip.compress(b"NRRD0004\n", mtime=0), "a NRRD file packed with gzip"),
    ],
)
def test_a_sound_file_that_is_not_read_is_called_what_it_is(tmp_path, name, content, what):
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"is {what}") as caught:
        read_image(tmp_path / name)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(("name", "dtype"), [("a.mgz", np.float32), ("a.mgh", np.int16)])
def test_mgz_is_an_image_and_a_mask_and_gets_results_on_its_grid(tmp_path, name, dtype):
    nibabel.save(nibabel.MGHImage(ramp(4, 5, 6, dtype=dtype), OBLIQUE), tmp_path / name)
    image = read_image(tmp_path / name)
    written = nibabel.load(write_map(tmp_path, "map", image.array[0], image))
    np.testing.assert_array_equal(written.dataobj, ramp(4, 5, 6))
    np.testing.assert_allclose(written.affine, OBLIQUE, atol=1e-4)
    scan = read_image(save_nifti(tmp_path / "scan.nii", ramp(4, 5, 6)))
    np.testing.assert_array_equal(read(tmp_path / name, scan).array, ramp(4, 5, 6))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(InputError, match="cut off"):
        read_image(tmp_path / name)
