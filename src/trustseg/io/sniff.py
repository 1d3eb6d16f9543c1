"""Listing files, telling their format from their first bytes, and naming the cause when a file can't be read."""

import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.limits import check_file_size

GZIP = b"\x1f\x8b"
NIFTI_DATA_ENDINGS = (".img", ".img.gz")  # of the file that holds the voxels of a .hdr
PICTURES = ("png", "jpeg", "gif", "bmp", "webp")
TITLES = {
    "png": "PNG", "jpeg": "JPEG", "gif": "GIF", "bmp": "BMP", "webp": "WebP", "tiff": "TIFF",
    "nifti": "NIfTI", "nrrd": "NRRD", "metaimage": "MetaImage", "dicom": "DICOM", "numpy": "NumPy",
    "mgh": "MGZ",
}  # fmt: skip

_HEAD_BYTES = 2048
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_SIGNATURES = (
    ("dicom", rb".{128}DICM"),  # first, because its preamble may hold a TIFF header
    ("png", rb"\x89PNG\r\n\x1a\n"),
    ("jpeg", rb"\xff\xd8\xff"),
    ("nifti", rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}(n[+i]1|\0\0\0)\0|(\x1c\x02\0\0|\0\0\x02\x1c)n[+i]2\0"),
    ("mgh", rb"\0\0\0\x01(\0\0..){4}\0\0\0[\0\x01\x03\x04\x0a]"),
    ("tiff", rb"II[*+]\0|MM\0[*+]"),
    ("gif", rb"GIF8[79]a"),
    ("bmp", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    ("webp", rb"RIFF....WEBP"),
    ("nrrd", rb"NRRD000\d"),
    ("numpy", rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}\.npy"),
    ("metaimage", rb"(\w+ *=[^\n]*\n)*?NDims *="),
    ("dicom", rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|.\0\0\0).*?1\.2\.840\.10008\."),  # without a preamble
)
_PACKED = ("nifti", "mgh")  # read with or without gzip
_AS_VOLUME = "Convert it to NIfTI or NRRD, for instance with 3D Slicer."
_AS_TIFF = "Export it as TIFF, for instance with Fiji or QuPath."
_AS_MASK = "In Fiji, select the outlines on their image, choose Edit > Selection > Create Mask, and save that as TIFF."
_AS_ARRAY = "Save the array with numpy.save, or as NIfTI or TIFF."
# Formats that are known but not read: how each starts, what it is, and what to do.
_UNREAD = (
    (rb".{252}(\xef\xff\xe9\xb0|\x2a\xe3\x89\xb8)", "a GIPL volume", _AS_VOLUME),
    (rb"CDF[\x01\x02]", "a MINC 1 or netCDF file", "Convert MINC to NIfTI with mnc2nii."),
    (rb"\x89HDF\r\n", "a MINC 2 or other HDF5 file", f"Convert MINC to NIfTI with mnc2nii. {_AS_ARRAY}"),
    (rb"# vtk DataFile|.{0,80}<VTKFile", "a VTK file", _AS_VOLUME),
    (rb".{208}MAP ", "an MRC volume", _AS_TIFF),
    (rb"# (AmiraMesh|Avizo)", "an Amira file", _AS_TIFF),
    (rb"Iout", "an ImageJ ROI", _AS_MASK),
    (rb"PK\x03\x04.{26}[^\0]{1,200}\.roi", "a set of ImageJ ROIs", _AS_MASK),
    (rb"ZISRAWFILE", "a Zeiss CZI file", _AS_TIFF),
    (rb"\xda\xce\xbe\x0a", "a Nikon ND2 file", _AS_TIFF),
    (rb"\x70\0\0\0....\x2a", "a Leica LIF file", _AS_TIFF),
    (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "a JPEG 2000 picture", _AS_TIFF),
    (rb"....ftyp(hei|hev|mif1|avi)", "a HEIC or AVIF picture", "Export it as PNG or JPEG."),
    (rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", "a video", "Export its frames as PNG."),
    (rb"8BPS|gimp xcf", "a Photoshop or GIMP document", "Export the layer as PNG."),
    (rb"%PDF-", "a PDF document", "Export the picture as PNG."),
    (rb"P[1-6]\s+(#|\d+\s+\d)", "a Netpbm picture", "Export it as PNG."),
    (rb"MATLAB \d", "a MATLAB file", _AS_ARRAY),
    (rb'[\s\xef\xbb\xbf]*[\[{].*"(Feature|FeatureCollection)"', "a GeoJSON file of outlines", "Give it as a mask."),
    (rb"PK\x03\x04", "a ZIP archive", "Unpack it, and give the files inside."),
)


def sniff(path: Path) -> str | None:
    """The format of a file by its content, as a key of TITLES. None for anything else, or if it can't be opened."""
    try:
        return _kind(path, _head(path)) if path.is_file() else None
    except OSError:
        return None


def identify(path: Path) -> str:
    """Like `sniff`, but says what is wrong with a file that is no image."""
    with reading(path, "an image"):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a file.", "Give the path of an image file.")
        check_file_size(path, status.st_size)
        head = _head(path)
    if kind := _kind(path, head):
        return kind
    if not head:
        raise InputError(f"{path} is empty (0 bytes).", "Copy or export it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the image itself.", "Fetch it with: git lfs pull")
    content = _unpacked(head)
    if content is not head and (kind := _signature(content)):
        raise InputError(f"{path} is a {TITLES[kind]} file packed with gzip.", "Unpack it with gunzip.")
    for start, what, fix in _UNREAD:
        if re.match(start, content, re.DOTALL):
            raise InputError(f"{path} is {what}, which can't be read as an image.", fix)
    cause = f"{path} is damaged, or is not an image in a format that can be read."
    raise InputError(cause, f"Export it again as one of: {', '.join(TITLES.values())}.")


@contextmanager
def reading(path: Path | str, title: str) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into an InputError that names the file."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        missing = error.filename or path
        needed = "" if Path(missing) == Path(path) else f", and {path} needs it"
        raise InputError(f"{missing} does not exist{needed}.", "Check the path.") from error
    except PermissionError as error:
        raise InputError(f"{error.filename or path} may not be read.", "Check its permissions.") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory.", "Crop it, or use a machine with more memory.") from error
    except Exception as error:
        detail = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        cause = f"{path} can't be read as {title}: it is damaged or cut off ({detail})."
        raise InputError(cause, "Copy or export it again.") from error


def walk(root: Path, unreadable: list[Path] | None = None) -> Iterator[tuple[Path, list[Path]]]:
    """Each visible folder under `root` with its visible files, in order. Links are followed, but never in a circle.

    A folder that can't be listed is an error, unless there is a list `unreadable` to add it to.
    """
    pending, seen = [root], set()
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            with reading(folder, "a folder"), os.scandir(folder) as listing:
                entries = sorted((e.name, e.is_dir()) for e in listing if e.name[0] != "." and e.name not in _CLUTTER)
        except InputError:
            if unreadable is None:
                raise
            unreadable.append(folder)
            continue
        yield folder, [folder / name for name, is_folder in entries if not is_folder]
        pending += [folder / name for name, is_folder in reversed(entries) if is_folder]


def nifti_partner(path: Path) -> Path | None:
    """The other half of a .hdr and .img pair, if `path` is named like one half and the other is there."""
    name = path.name.removesuffix(".gz")
    ending = {".hdr": ".img", ".img": ".hdr", ".HDR": ".IMG", ".IMG": ".HDR"}.get(name[-4:])
    candidates = (path.with_name(name[:-4] + ending + packed) for packed in ("", ".gz")) if ending else ()
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def is_companion(path: Path) -> bool:
    """Whether a file only goes with a NIfTI file: as the voxels of a .hdr, or as a BIDS sidecar."""
    if path.suffix == ".json":
        return any(path.with_suffix(ending).is_file() for ending in (".nii", ".nii.gz", ".hdr", ".hdr.gz"))
    return path.name.lower().endswith(NIFTI_DATA_ENDINGS) and nifti_partner(path) is not None


def _head(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(_HEAD_BYTES)


def _kind(path: Path, head: bytes) -> str | None:
    if path.name.lower().endswith(NIFTI_DATA_ENDINGS) and nifti_partner(path):
        return "nifti"
    kind = _signature(_unpacked(head))
    return kind if kind in _PACKED or not head.startswith(GZIP) else None


def _unpacked(head: bytes) -> bytes:
    try:
        return zlib.decompressobj(31).decompress(head, _HEAD_BYTES) if head.startswith(GZIP) else head
    except zlib.error:
        return head


def _signature(head: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES if re.match(start, head, re.DOTALL)), None)
