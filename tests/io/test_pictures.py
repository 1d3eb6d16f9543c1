import struct
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
from image_samples import ramp

from trustseg.errors import InputError
from trustseg.io.read import read_image

GREY = ramp(6, 8, dtype=np.uint8) * 5
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2])
RGB = np.moveaxis(COLOUR, 0, -1)


def through_pillow(tmp_path, picture, kind="PNG", **options):
    picture = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(tmp_path / "misnamed.nii", kind, **options)
    return read_image(tmp_path / "misnamed.nii")


def through_tifffile(tmp_path, array, **options):
    tifffile.imwrite(tmp_path / "a.tif", array, **options)
    return read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", ["PNG", "BMP", "GIF", "WEBP", "TIFF"])
def test_colour_is_read_by_content(tmp_path, kind):
    image = through_pillow(tmp_path, RGB, kind, lossless=True)
    np.testing.assert_array_equal(image.array, COLOUR)
    assert (image.format, image.geometry.spacing, image.notes) == (kind.lower(), None, ())


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(
    ("mode", "source", "expected"),
    [
        ("L", GREY, GREY[None]),
        ("LA", GREY, GREY[None]),
        ("P", GREY, GREY[None]),
        ("RGBA", RGB, COLOUR),
        ("1", GREY > 99, 255 * (GREY[None] > 99)),
        ("I;16", GREY * np.uint16(250), GREY[None] * np.uint16(250)),
    ],
)
def test_modes(tmp_path, kind, mode, source, expected):
    image = through_pillow(tmp_path, PIL.Image.fromarray(source).convert(mode), kind)
    np.testing.assert_array_equal(image.array, expected)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_palette_gives_its_colours(tmp_path, kind):
    picture = PIL.Image.fromarray(ramp(6, 8, dtype=np.uint8))
    picture.putpalette(RGB.tobytes())
    np.testing.assert_array_equal(through_pillow(tmp_path, picture, kind).array, COLOUR)


def test_transparency_is_ignored_with_a_note(tmp_path):
    image = through_pillow(tmp_path, np.dstack([RGB, GREY]))
    np.testing.assert_array_equal(image.array, COLOUR)
    assert "transparency" in image.notes[0]


def test_16_bit_colour_keeps_every_bit(tmp_path):
    deep = ramp(6, 8, 3, dtype=np.uint16) * 401
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").array, np.moveaxis(deep, -1, 0))


def test_lab_colours_as_jpeg_are_refused_and_not_misread(tmp_path):
    PIL.Image.new("RGB", (8, 8), (200, 40, 90)).convert("LAB").save(tmp_path / "a.tif", compression="jpeg")
    with pytest.raises(InputError, match="Lab colours as JPEG"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(("kind", "space"), [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("TIFF", "YCbCr"), ("TIFF", "LAB")])
def test_other_colour_spaces_become_rgb(tmp_path, kind, space):
    image = through_pillow(tmp_path, PIL.Image.new("RGB", (8, 8), (200, 40, 90)).convert(space), kind)
    np.testing.assert_allclose(image.array[:, 3, 3], (200, 40, 90), atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_tags_are_applied(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    image = through_pillow(tmp_path, GREY, exif=exif)
    with PIL.Image.open(tmp_path / "misnamed.nii") as opened:
        expected = np.array(PIL.ImageOps.exif_transpose(opened))
    np.testing.assert_array_equal(image.array[0], expected)
    tagged = through_tifffile(tmp_path, GREY, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(tagged.array[0], expected)


def test_an_animation_is_refused(tmp_path):
    with pytest.raises(InputError, match="animation"):
        through_pillow(tmp_path, GREY, "GIF", save_all=True, append_images=[PIL.Image.fromarray(255 - GREY)])


def test_pillows_own_pixel_limit_does_not_apply(tmp_path, monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 4)
    assert through_pillow(tmp_path, GREY).geometry.shape == (6, 8)


@pytest.mark.parametrize(("side", "said"), [(100_000, "above the limit"), (20_000, "too short")])
def test_a_png_header_that_claims_too_much(tmp_path, side, said):
    data = bytearray(imagecodecs.png_encode(GREY))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match=said):
        read_image(tmp_path / "a.png")


def test_a_tiff_header_that_claims_too_much(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(30_000)
    with pytest.raises(InputError, match="too short"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
def test_tiff_pages_are_slices_and_dpi_is_no_spacing(tmp_path, compression):
    volume = ramp(5, 6, 8, dtype=np.float32) / 7
    image = through_tifffile(tmp_path, volume, compression=compression, resolution=(300, 300))
    np.testing.assert_array_equal(image.array, volume[None])
    assert image.geometry.spacing is None


def test_tiff_pages_appended_one_by_one(tmp_path):
    for page in ramp(5, 6, 8):
        image = through_tifffile(tmp_path, page, append=True)
    np.testing.assert_array_equal(image.array, ramp(1, 5, 6, 8))


def test_a_tiff_thumbnail_is_left_out_but_a_second_image_is_refused(tmp_path):
    through_tifffile(tmp_path, GREY)
    assert through_tifffile(tmp_path, GREY[:2, :2], append=True).geometry.shape == (6, 8)
    with pytest.raises(InputError, match="separate images"):
        through_tifffile(tmp_path, GREY[:5], append=True)


def test_imagej_axes_and_spacing(tmp_path):
    stack = ramp(5, 2, 6, 8, dtype=np.uint16)
    metadata = {"axes": "ZCYX", "unit": "micron", "spacing": 3}
    image = through_tifffile(tmp_path, stack, imagej=True, resolution=(4, 2), metadata=metadata)
    np.testing.assert_array_equal(image.array, stack.swapaxes(0, 1))
    assert image.geometry.spacing == pytest.approx((0.003, 0.0005, 0.00025))


def test_ome_channels_and_spacing(tmp_path):
    metadata = {"axes": "CYX", "PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    image = through_tifffile(tmp_path, ramp(5, 6, 8), ome=True, metadata=metadata)
    np.testing.assert_array_equal(image.array, ramp(5, 6, 8))
    assert image.geometry.spacing == pytest.approx((0.0005, 0.00025))


def test_white_is_zero_is_inverted(tmp_path):
    np.testing.assert_array_equal(through_tifffile(tmp_path, GREY, photometric="miniswhite").array[0], 255 - GREY)


@pytest.mark.parametrize("imagej", [False, True])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_that_is_cut_off_is_not_read_as_a_shorter_one(tmp_path, imagej, compression):
    volume = np.random.default_rng(0).integers(0, 255, (9, 40, 40), np.uint8)
    through_tifffile(tmp_path, volume, imagej=imagej, compression=compression)
    data = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(data[: len(data) // 2])
    with pytest.raises(InputError, match="cut off"):
        read_image(tmp_path / "a.tif")


def test_an_8_bit_bmp_with_a_palette_of_black_and_white(tmp_path):
    picture = PIL.Image.fromarray((GREY > 100).view(np.uint8))
    picture.putpalette([0, 0, 0, 255, 255, 255])
    np.testing.assert_array_equal(through_pillow(tmp_path, picture, "BMP").array[0], (GREY > 100) * 255)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(("tag", "applied"), [(1, 1), (6, 6), (0, 1), (9, 1)])
def test_an_image_records_how_it_was_turned(tmp_path, kind, tag, applied):
    exif = PIL.Image.Exif()
    exif[0x0112] = tag
    image = through_pillow(tmp_path, GREY, kind, exif=exif)
    assert image.orientation == applied
    np.testing.assert_array_equal(image.array[0], np.rot90(GREY, -1) if applied == 6 else GREY)


@pytest.mark.parametrize("thumbnail", [RGB, GREY // 2, np.tile(RGB, (2, 2, 1))])
@pytest.mark.parametrize("pages", [1, 3])
def test_a_flagged_thumbnail_is_left_out_whatever_its_size(tmp_path, thumbnail, pages):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in range(pages):
            file.write(GREY + page, metadata=None)
        file.write(thumbnail, subfiletype=1, metadata=None)
    expected = np.stack([GREY + page for page in range(pages)])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").array[0], expected.squeeze())


def test_a_short_last_axis_of_a_bare_tiff_is_the_channels(tmp_path):
    image = through_tifffile(tmp_path, ramp(6, 8, 2), photometric="minisblack")
    np.testing.assert_array_equal(image.array, np.moveaxis(ramp(6, 8, 2), -1, 0))
    assert "length 2 was taken for the channels" in image.notes[0]


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (1, 3), (3, 1, 3)])
def test_a_plain_png_is_read_as_it_was_saved_and_a_damaged_one_is_refused(tmp_path, shape):
    pixels, path = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), tmp_path / "plain.png"
    PIL.Image.fromarray(pixels).save(path)
    np.testing.assert_array_equal(read_image(path).array, np.moveaxis(np.atleast_3d(pixels), 2, 0), strict=True)
    data = path.read_bytes()
    path.write_bytes(data[:43] + b"\xff" * 4 + data[47:])
    with pytest.raises(InputError, match="damaged"):
        read_image(path)
