import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
from mask_samples import areas, blank, block, read, said
from numpy.testing import assert_array_equal

from trustseg.errors import InputError
from trustseg.io.read import read_image

SHAPE = block((12, 16), (2, 6), (3, 10))
OTHER = block((12, 16), (8, 10), (1, 4))
LEVELS = SHAPE * np.uint8(255)
IMAGE = blank(12, 16)
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)


def saved(path, array, palette=None, **options):
    picture = PIL.Image.fromarray(array)
    if palette:
        picture.putpalette(np.ravel(palette).tolist())
    picture.save(path, **options)
    return path


def oriented(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize(
    ("stored", "value"),
    [(SHAPE, 1), (LEVELS, 255), (SHAPE * np.uint16(26001), 26001), (np.dstack([SHAPE * np.uint8(3)] * 3), 3)],
    ids=["one bit", "grey", "16 bits", "equal channels"],
)
def test_grey_values_are_kept(tmp_path, stored, value, ending):
    path = saved(tmp_path / f"m.{ending}", stored)
    mask = read(path, IMAGE)
    assert_array_equal(mask.array, SHAPE * value)
    assert mask.array.dtype.kind == "u"
    assert (mask.colour, mask.lossy, mask.names, mask.notes) == (False, False, None, ())


@pytest.mark.parametrize("ending", ["png", "tif", "bmp"])
def test_colours_are_packed(tmp_path, ending):
    stored = (SHAPE[..., None] * (255, 128, 1) + OTHER[..., None] * (0, 0, 9)).astype(np.uint8)
    mask = read(saved(tmp_path / f"m.{ending}", stored), IMAGE)
    assert mask.colour
    assert areas(mask) == {0xFF8001: 28, 9: 6}


def test_a_palette_of_labels_gives_indices_even_where_the_colours_in_use_are_grey(tmp_path):
    mask = read(saved(tmp_path / "m.png", SHAPE * np.uint8(2), [BLACK, RED, (128, 128, 128)]), IMAGE)
    assert areas(mask) == {2: 28}
    assert mask.palette == {0: 0, 2: 0x808080}


@pytest.mark.parametrize("ending", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("palette", [[BLACK, WHITE], [WHITE, BLACK], [WHITE, RED, BLACK]])
def test_black_and_white_read_alike_in_any_palette_order(tmp_path, palette, ending):
    indices = np.where(SHAPE, palette.index(WHITE), palette.index(BLACK)).astype(np.uint8)
    assert_array_equal(read(saved(tmp_path / f"m.{ending}", indices, palette), IMAGE).array, LEVELS)


@pytest.mark.parametrize("described", [{"imagej": True}, {"ome": True}])
def test_a_microscopists_lookup_table_is_only_for_display(tmp_path, described):
    inverting = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
    tifffile.imwrite(tmp_path / "m.tif", LEVELS, colormap=inverting, **described)
    assert_array_equal(read(tmp_path / "m.tif", IMAGE).array, LEVELS)


def test_one_bit_tiffs_in_which_white_is_zero(tmp_path):
    saved(tmp_path / "fax.tif", SHAPE, compression="group4", tiffinfo={262: 0})
    tifffile.imwrite(tmp_path / "booleans.tif", SHAPE)
    for name in ("fax.tif", "booleans.tif"):
        with tifffile.TiffFile(tmp_path / name) as file:
            assert file.pages.first.photometric.name == "MINISWHITE"
        assert_array_equal(read(tmp_path / name, IMAGE).array, SHAPE)


def test_one_bit_bmp(tmp_path):
    assert_array_equal(read(saved(tmp_path / "m.bmp", SHAPE), IMAGE).array, LEVELS)


def test_optimised_colour_palettes_never_make_the_background_a_class(tmp_path):
    two = read(saved(tmp_path / "a.png", (~SHAPE).astype(np.uint8), [RED, BLACK]), IMAGE)
    assert_array_equal(two.array, SHAPE)
    indices = np.select([SHAPE, OTHER], [0, 2], 1).astype(np.uint8)
    three = read(saved(tmp_path / "b.png", indices, [RED, BLACK, GREEN]), IMAGE)
    assert three.colour
    assert areas(three) == {0xFF0000: 28, 0x00FF00: 6}


def test_labels_under_an_all_black_palette_are_not_merged(tmp_path):
    path = saved(tmp_path / "m.png", (SHAPE + 2 * OTHER).astype(np.uint8), [BLACK] * 3)
    assert areas(read(path, IMAGE)) == {1: 28, 2: 6}


@pytest.mark.parametrize("ending", ["png", "gif"])
def test_a_transparent_palette_entry_is_the_background(tmp_path, ending):
    path = saved(tmp_path / f"m.{ending}", (~SHAPE).astype(np.uint8), [BLACK, WHITE], transparency=1)
    assert_array_equal(read(path, IMAGE).array, LEVELS)


@pytest.mark.parametrize(("ink", "value"), [(BLACK, 255), (WHITE, 255), (RED, 0xFF0000), ((2, 2, 2), 2)])
@pytest.mark.parametrize("opacity", [255, 100])
def test_strokes_on_a_transparent_background(tmp_path, ink, value, opacity):
    stored = np.where(SHAPE[..., None], (*ink, opacity), (*WHITE, 0)).astype(np.uint8)
    mask = read(saved(tmp_path / "m.png", stored), IMAGE)
    assert_array_equal(mask.array, SHAPE * value)
    assert "transparent" in said(mask)


def test_a_cut_out_photo_is_read_by_its_opacity(tmp_path):
    region = block((40, 40), (5, 35), (5, 35))
    photo = np.random.default_rng(0).integers(0, 256, (40, 40, 3), dtype=np.uint8)
    path = saved(tmp_path / "m.png", np.dstack([photo, region * np.uint8(255)]))
    assert_array_equal(read(path, blank(40, 40)).array, region * 255)


def test_an_untouched_transparent_canvas_is_empty(tmp_path):
    assert areas(read(saved(tmp_path / "m.png", np.full((12, 16, 4), (*WHITE, 0), np.uint8)), IMAGE)) == {}


def test_jpeg_is_marked_lossy_whatever_its_name(tmp_path):
    mask = read(saved(tmp_path / "m.png", np.dstack([LEVELS] * 3), format="JPEG"), IMAGE)
    assert mask.lossy and not mask.colour
    assert_array_equal(mask.array > 127, SHAPE)


@pytest.mark.parametrize("lossless", [True, False])
@pytest.mark.parametrize("profile", [b"", bytes(500)], ids=["plain", "with a colour profile"])
def test_webp_is_marked_lossy_only_if_it_is(tmp_path, lossless, profile):
    mask = read(saved(tmp_path / "m.webp", LEVELS, lossless=lossless, icc_profile=profile), IMAGE)
    assert mask.lossy != lossless


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_with_its_own_orientation_is_turned_upright(tmp_path, orientation):
    photo = saved(tmp_path / "photo.jpg", LEVELS, exif=oriented(orientation))
    path = saved(tmp_path / "m.png", LEVELS, exif=oriented(orientation))
    mask = read(path, read_image(photo))
    with PIL.Image.open(path) as opened:
        assert_array_equal(mask.array, PIL.ImageOps.exif_transpose(opened))
    assert not mask.notes


@pytest.mark.parametrize("ending", ["jpg", "tif"])
def test_a_mask_drawn_on_the_stored_photo_is_turned_with_it(tmp_path, ending):
    image = read_image(saved(tmp_path / f"photo.{ending}", LEVELS, exif=oriented(6)))
    upright = np.rot90(LEVELS, -1)
    as_stored, as_shown = (
        read(saved(tmp_path / "a.png", LEVELS), image),
        read(saved(tmp_path / "b.png", upright), image),
    )
    assert_array_equal(as_stored.array, upright)
    assert_array_equal(as_shown.array, upright)
    assert "turned upright" in said(as_stored)
    assert not as_shown.notes


def test_a_turn_that_size_cannot_reveal_is_reported(tmp_path):
    image = read_image(saved(tmp_path / "photo.jpg", LEVELS, exif=oriented(3)))
    mask = read(saved(tmp_path / "m.png", LEVELS), image)
    assert_array_equal(mask.array, LEVELS)
    assert "Check an overlay" in said(mask)


def test_floats(tmp_path):
    def through(array):
        tifffile.imwrite(tmp_path / "m.tif", array.astype(np.float32))
        return read(tmp_path / "m.tif", IMAGE)

    whole = through(SHAPE * 1.9999999 - OTHER)
    assert whole.array.dtype.kind == "i"
    assert areas(whole) == {2: 28, -1: 6}
    assert areas(through(SHAPE * 0.25)) == {0.25: 28}
    holed = through(np.where(OTHER, np.nan, SHAPE))
    assert_array_equal(holed.ignored, OTHER)
    assert "NaN in 6 pixels" in said(holed)
    outside = through(np.where(SHAPE, 1, np.nan))
    assert areas(outside) == {1: 28}
    assert outside.ignored is None and "NaN" in said(outside)
    with pytest.raises(InputError, match="infinite"):
        through(np.where(SHAPE, np.inf, 0))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), (b"", "is empty"), (b"hello", "not an image"), (b"\x89PNG\r\n\x1a\nabc", "damaged")],
)
def test_unreadable_files_are_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "m.png").write_bytes(content)
    with pytest.raises(InputError, match=rf"m\.png.*{cause}"):
        read(tmp_path / "m.png", IMAGE)


def test_a_wrong_size_and_a_segment_of_an_unnamed_mask_are_refused(tmp_path):
    path = saved(tmp_path / "m.png", LEVELS)
    with pytest.raises(InputError, match=r"is 16×12, but its image .* is 12×16"):
        read(path, blank(16, 12))
    with pytest.raises(InputError, match="does not name its segments"):
        read(path, IMAGE, segment="cup")
