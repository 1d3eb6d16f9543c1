import nibabel
import numpy as np
import pydicom
from image_samples import save_series
from studies import blob, tiny, write_rows

import trustseg
from trustseg.io.read import read_image

PATIENT = {"PatientName": "Hidden^Surname", "PatientID": "secret-4711", "PatientBirthDate": "19310507"}


def test_dicom_in_gives_seg_out_and_no_patient_field_reaches_a_page_or_the_model(run, tmp_path):
    rng, rows = np.random.default_rng(0), [["case", "split", "image", "rater", "mask"]]
    for case, split in enumerate(("train", "train", "val", "test")):
        volume, inside = blob(rng, (12, 20, 20))
        scan = save_series(tmp_path / f"scan{case}", volume.astype(np.int16), range(12), **PATIENT)
        for reach in (0, 1):
            mask = nibabel.Nifti1Image((inside > reach).astype(np.uint8), read_image(scan).geometry.affine)
            nibabel.save(mask, tmp_path / f"{case}-{reach}.nii.gz")
            rows.append([case, split, scan.name, f"rater-{reach}", f"{case}-{reach}.nii.gz"])
    study, out = write_rows(tmp_path / "study.csv", rows), tmp_path / "out"
    trustseg.train(study, out=out / "model", epochs=5, config=tiny(training={"batch": 2}))
    assert run("check", study, "--out", out / "audit").exit_code == 0
    assert run("evaluate", out / "model", study, "--out", out / "evaluation").exit_code == 0
    assert run("predict", out / "model", tmp_path / "scan3", "--out", out / "review").exit_code == 0

    (seg,) = out.glob("review/*/mask.dcm")
    assert (pydicom.dcmread(seg).Modality, pydicom.dcmread(seg).PatientID) == ("SEG", PATIENT["PatientID"])
    for path in (path for path in out.rglob("*") if path.is_file() and path.suffix != ".dcm"):
        assert not any(word in path.read_bytes() for word in (b"Surname", b"secret-4711", b"19310507")), path
