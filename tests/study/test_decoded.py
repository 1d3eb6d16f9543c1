"""Each file is decoded once, and what the cache holds is never stale."""

import os
import pickle
import stat
import time

import nibabel
import nrrd
import numpy as np
import pytest
from PIL import Image
from study_samples import clean, found, look, manifest, noise, save, square, study_of

from trustseg.errors import InputError
from trustseg.io import unchanged
from trustseg.io.packed import pack, unpack
from trustseg.runtime.disk_cache import DiskCache, Made
from trustseg.study import decoded, loading
from trustseg.study.checks import case_facts
from trustseg.study.labels import values


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUSTSEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "decoded-cases"


@pytest.fixture
def read(monkeypatch):
    """The names of the images that were decoded."""
    names, read_image = [], loading.read_image
    for module in (case_facts, loading):
        monkeypatch.setattr(module, "read_image", lambda ref: (names.append(ref.paths[0].name), read_image(ref))[1])
    return names


def settle():
    time.sleep(0.06)  # until then a file is too new to be kept


@pytest.fixture
def root(tmp_path):
    root = study_of(tmp_path / "study", {case: {"a": square(), "b": square(start=5)} for case in "xyz"})
    settle()
    return root


def drawn(study, case=0):
    return loading.load_case(study, study.cases[case], DiskCache.open()).drawn["foreground"]


def test_a_second_inspection_decodes_nothing_and_finds_the_same(root, read):
    save(root / "images" / "z.png", square(0))
    settle()
    first = look(root)
    assert sorted(read) == ["x.png", "y.png", "z.png"] and ("blank image", "z", "") in found(first, "warning")
    assert look(root) == first and drawn(first.study).sum() == 32 and len(read) == 3


def test_without_a_cache_a_mask_is_decoded_once_and_again_only_if_it_changes(root, monkeypatch):
    monkeypatch.delenv("TRUSTSEG_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *names, **options: str(root / "home"))
    decoded_masks, read_mask = [], values.read_mask
    monkeypatch.setattr(values, "read_mask", lambda ref, image: decoded_masks.append(ref) or read_mask(ref, image))
    study = clean(root)
    assert drawn(study).sum() == 32 and len(decoded_masks) == 6
    save(root / "masks/a/x.png", square(side=5))
    assert drawn(study).sum() == 41


@pytest.mark.parametrize("labels", [None, "background=1, rest=0, other=2", "ignore=0, a=1, b=2"])
def test_a_large_mask_is_kept_cropped_and_comes_back_whole(tmp_path, monkeypatch, labels):
    for case in range(3):
        mask = np.zeros((20, 18, 16), np.uint8)
        mask[5:9, 6:12, 3:7], mask[9:12, 6:9, 12:] = 1, 2
        mask[7, 13, 9] = 9 * (case == 0 and not labels)
        save(tmp_path / f"images/{case}.nii.gz", noise(case, mask.shape))
        save(tmp_path / f"masks/{case}.nii.gz", mask)
    settle()
    monkeypatch.setenv("TRUSTSEG_CACHE_GB", "0")
    whole = look(tmp_path, labels=labels)
    monkeypatch.setattr(values, "CROP_FROM", 1)
    cropped = look(tmp_path, labels=labels)
    assert cropped == whole and (labels or "x=7, y=13, z=9" in cropped.problems[0].cause)
    assert cropped.study.cases[0].packed_masks != whole.study.cases[0].packed_masks
    np.testing.assert_array_equal(drawn(cropped.study), drawn(whole.study))


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(tmp_path, read):
    root = study_of(tmp_path / "study", {case: {"a": square(1)} for case in "xy"}, "npy")
    settle()
    study, mask = clean(root), root / "masks" / "a" / "x.npy"
    before = mask.stat()
    save(mask, square(1, side=5))
    os.utime(mask, ns=(before.st_atime_ns, before.st_mtime_ns))
    settle()
    assert mask.stat().st_size == before.st_size
    assert drawn(study).sum() == 25 and drawn(clean(root)).sum() == 25 and read[2:] == ["x.png"] * 2


def test_a_file_that_may_still_change_within_its_date_is_not_kept(root, monkeypatch, cache):
    monkeypatch.setattr(unchanged, "_TICK", 1e12)
    monkeypatch.setattr(unchanged, "_COARSE_TICK", 1e12)
    look(root)
    assert not list(cache.glob("*.entry"))


def test_another_threshold_or_version_reads_anew(tmp_path, read, monkeypatch):
    root = study_of(tmp_path / "study", {case: {"a": square(100) + square(100, side=2)} for case in "xy"})
    settle()
    assert [drawn(clean(root, threshold=level)).sum() for level in (50, 150, 50)] == [16, 4, 16] and len(read) == 4
    monkeypatch.setattr(decoded, "code_version", lambda: "another")
    clean(root, threshold=50)
    assert len(read) == 6


def write_pair(path, array):
    nibabel.save(nibabel.Nifti1Pair(array, np.eye(4)), path)
    return path.with_suffix(".img")


def write_detached(path, array):
    nrrd.write(str(path), array, {"encoding": "raw"})
    return path.with_suffix(".raw")


def write_mhd(path, array):
    path.write_text("NDims = 3\nDimSize = 8 8 8\nElementType = MET_UCHAR\nElementDataFile = scan.raw\n")
    array.tofile(path.with_suffix(".raw"))
    return path.with_suffix(".raw")


@pytest.mark.parametrize(("ending", "write"), [("hdr", write_pair), ("nhdr", write_detached), ("mhd", write_mhd)])
def test_pixels_beside_their_header_are_never_stale(tmp_path, ending, write):
    pixels = write(tmp_path / f"scan.{ending}", noise(1, (8, 8, 8)))
    save(tmp_path / "mask.npy", np.pad(np.ones((4, 4, 4), np.uint8), 2))
    data = manifest(tmp_path, "image,mask", f"scan.{ending},mask.npy")
    settle()
    assert not any(problem.kind in ("blank image", "unusable image") for problem in look(data).problems)
    pixels.write_bytes(bytes(512))
    settle()
    assert any(problem.kind == "blank image" for problem in look(data).problems)


def test_a_folders_stamp_follows_every_file_in_it(tmp_path):
    stamps = []
    for name, content in [("a", b"1"), ("deep/b", b"1"), ("deep/b", b"2")]:
        (tmp_path / "series" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "series" / name).write_bytes(content)
        settle()
        stamps.append(unchanged.stamp(tmp_path / "series"))
    assert len(set(stamps) - {None}) == 3 and unchanged.stamp(tmp_path / "series") == stamps[-1]


def test_cached_pixels_are_those_of_the_files(tmp_path, read):
    """A turned volume with pixels to ignore, and a picture with a palette."""
    affine = np.array([[0, -2, 0, 5], [1.5, 0, 0, 0], [0, 0, 3, 0], [0, 0, 0, 1]])
    labels = np.pad(np.ones((2, 3, 4), np.float32), 2)
    labels[0, 0, 0] = np.nan
    for name, array in {"scan": noise(0, labels.shape).astype(">i2"), "mask": labels}.items():
        nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / f"{name}.nii.gz")
    picture = Image.fromarray(square(1) + square(2, 9))
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    save(tmp_path / "mask.png", picture), save(tmp_path / "scan.png", noise(0, (16, 16, 3)))
    settle()
    for ending in ("nii.gz", "png"):
        study = clean(manifest(tmp_path, "image,mask", f"scan.{ending},mask.{ending}"))
        read.clear()
        kept = loading.load_case(study, study.cases[0], DiskCache.open())
        assert not read
        own = loading.load_case(study, study.cases[0])
        np.testing.assert_equal(*((x.image.array, dict(x.drawn), x.rated, vars(x.image.geometry)) for x in (kept, own)))


def test_packed_arrays_come_back_in_any_layout():
    whole = np.arange(120, dtype=">u2").reshape(2, 3, 4, 5)
    arrays = [whole, whole.transpose(2, 0, 3, 1), whole[:, ::-1, ::2], whole > 50, whole[:0]]
    for restored, array in zip(unpack(pack(arrays)), arrays, strict=True):
        np.testing.assert_array_equal(restored, array, strict=True)


@pytest.mark.parametrize("named", [os.remove, eval, np.ndarray, loading.load_case, values.Counter])
def test_packed_data_can_name_no_function_and_no_foreign_class(named):
    with pytest.raises(pickle.UnpicklingError, match="no packed data"):
        unpack(pack(named))


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", lambda data: b"\7" + data[1:]])
def test_damaged_entries_are_made_again(root, cache, read, damage):
    first = look(root)
    for entry in cache.glob("*.entry"):
        entry.write_bytes(damage(entry.read_bytes()))
    assert drawn(first.study).sum() == 32 and look(root) == first
    read.clear()
    assert look(root) == first and not read


@pytest.mark.skipif(os.name == "nt", reason="needs modes of files")
def test_only_its_owner_may_read_the_cache(root, cache):
    cache.mkdir(0o755, parents=True)
    look(root)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (cache, *cache.glob("*.entry"))} == {0o700, 0o600}


def test_a_cache_that_is_off_or_unusable_keeps_nothing(root, cache, read, monkeypatch):
    monkeypatch.setenv("TRUSTSEG_CACHE_GB", "0")
    first = look(root)
    assert not cache.parent.exists()
    monkeypatch.delenv("TRUSTSEG_CACHE_GB")
    cache.parent.write_text("a file is in the way")
    assert look(root) == first and len(read) == 6
    monkeypatch.setenv("TRUSTSEG_CACHE_GB", "lots")
    with pytest.raises(InputError, match="TRUSTSEG_CACHE_GB is 'lots'"):
        look(root)


@pytest.mark.parametrize("chosen", ["nothing", "elsewhere", "the old folder"])
def test_no_pixels_stay_in_the_home_folder_unless_the_user_chose_it(root, tmp_path, monkeypatch, chosen):
    home = tmp_path / "home"
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *names, **options: str(home))
    monkeypatch.setenv("TRUSTSEG_CACHE", str(home))
    look(root)
    entries, notes = set(home.rglob("*.entry")), home / "decoded-cases" / "notes.txt"
    notes.write_text("someone's own")
    if chosen == "nothing":
        monkeypatch.delenv("TRUSTSEG_CACHE")
    elif chosen == "elsewhere":
        monkeypatch.setenv("TRUSTSEG_CACHE", str(tmp_path / "cache"))
    assert drawn(clean(root)).sum() == 32 and entries and notes.exists()
    assert set(home.rglob("*.entry")) == (entries if chosen == "the old folder" else set())
    assert chosen != "nothing" or not list(tmp_path.rglob("*.entry"))


def test_the_cache_keeps_its_limit_and_drops_what_was_unused_longest(cache, monkeypatch):
    def ask(letters):
        keys = [letter * 32 for letter in letters]
        contents = DiskCache.open().contents(lambda key: Made(key.encode(), {key: key.encode()}), keys, keys)
        assert [content.decode() for content in contents] == keys
        return "".join(sorted(entry.name[0] for entry in cache.glob("*.entry")))

    def age(letter, days):
        os.utime(cache / f"{letter * 32}.entry", (time.time() - days * 86400,) * 2)

    monkeypatch.setenv("TRUSTSEG_CACHE_GB", str(3.5 * 4096 / 1e9))
    assert ask("abcd") == "abc"  # what is in use stays
    (cache / "notes.txt").write_text("someone's own")
    age("a", 1), age("b", 2), age("c", 3)
    assert ask("cd") == "acd"
    age("a", 31)
    assert ask("c") == "cd"
    age("c", 1)
    monkeypatch.setenv("TRUSTSEG_CACHE_GB", str(4096.5 / 1e9))
    assert ask("") == "d" and (cache / "notes.txt").exists()
