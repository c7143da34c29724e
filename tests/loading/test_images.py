"""Folders of images."""

import numpy as np
import pytest
from PIL import Image

from singa_like import data
from tests.support import assert_same

pytestmark = pytest.mark.one_device

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


def save(path, pixels=PIXELS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


@pytest.fixture
def pets(tmp_path):
    for value, name in enumerate(["cat/a.png", "cat/more/b.BMP", "dog/c", "dog/d e.png"]):
        save(tmp_path / name, np.full((4, 6), value, np.uint8), format="PNG")
    for name in [".DS_Store", "LICENSE", "cat/Thumbs.db", "cat/._a.png", "dog/notes.txt"]:
        (tmp_path / name).write_text("no image")
    for name in ["bird", "__MACOSX", ".ipynb_checkpoints"]:
        (tmp_path / name).mkdir()
    return tmp_path


def pairs(dataset):
    return [(image.max(), label) for image, label in dataset]


def test_folders_are_classes_and_clutter_is_passed_over(pets):
    images = data.from_images(pets)
    assert images.classes == ("bird", "cat", "dog")
    assert pairs(images) == [(0, 1), (1, 1), (2, 2), (3, 2)]
    assert pairs(data.from_images(pets, classes=["dog", "cat"]))[1:3] == [(1, 1), (2, 0)]


def test_a_list_chooses_the_images(pets):
    (pets / "some.txt").write_bytes(b"\xef\xbb\xbf# Two\r\ndog\\d e.png\r\n\r\n./cat/a.png\r\n")
    assert pairs(data.from_images(pets, files=pets / "some.txt")) == [(3, 2), (0, 1)]
    with pytest.raises(FileNotFoundError, match=r"entry 2: there is no file cat/z\.png"):
        data.from_images(pets, files=["cat/a.png", "cat/z.png"])


def test_modes_depths_and_orientations_give_the_same_picture(tmp_path):
    exif, palette = Image.Exif(), Image.fromarray(GREY).convert("P")
    exif[0x0112] = 6
    save(tmp_path / "grey.png", GREY)
    save(tmp_path / "colour.png", np.dstack([GREY] * 3))
    save(tmp_path / "opaque.png", np.dstack([GREY] * 3 + [np.full_like(GREY, 255)]))
    save(tmp_path / "palette.gif", palette)
    save(tmp_path / "inks.tif", Image.fromarray(GREY).convert("CMYK"))
    save(tmp_path / "deep.png", GREY * np.uint16(257))
    save(tmp_path / "deep.tif", (GREY * np.uint16(257)).astype(">u2"))
    save(tmp_path / "deep.pgm", GREY * np.uint16(257))
    save(tmp_path / "turned.png", np.rot90(GREY), exif=exif)
    save(tmp_path / "turned.tif", np.rot90(GREY), exif=exif)
    for mode, channels in (("RGB", 3), ("L", 1)):
        (found,) = data.from_images(tmp_path, mode=mode).read().values()
        assert_same(found, np.broadcast_to(GREY, (10, channels, 4, 6)))


def test_channels_come_first_and_what_is_transparent_is_white(tmp_path):
    pixels = np.dstack([PIXELS, np.where(GREY > 99, 255, 0).astype(np.uint8)])
    save(tmp_path / "a.png", pixels)
    assert_same(data.from_images(tmp_path, mode="RGBA")[0][0], pixels.transpose(2, 0, 1))
    assert_same(
        data.from_images(tmp_path)[0][0], np.where(GREY > 99, PIXELS.transpose(2, 0, 1), 255)
    )


def test_deep_pixels_can_be_kept(tmp_path):
    save(tmp_path / "a.png", GREY * np.uint16(7))
    save(tmp_path / "b.tif", GREY * np.float32(7))
    expected = np.broadcast_to(GREY * np.float32(7), (2, 1, 4, 6))
    assert_same(data.from_images(tmp_path, mode="F").read()["samples"], expected)
    with pytest.raises(ValueError, match=r'b\.tif has 32-bit pixels.*mode="F"'):
        data.from_images(tmp_path).read()


def test_sizes_that_differ_need_a_size(tmp_path):
    wide = np.zeros((64, 256), np.uint8)
    wide[:, 64:192] = 200
    save(tmp_path / "a.png", np.full((2, 3), 200, np.uint8))
    save(tmp_path / "b.jpg", wide, quality=100)
    with pytest.raises(
        ValueError, match=r"b\.jpg .*\(64, 256\), but a\.png has \(2, 3\); give size="
    ):
        data.from_images(tmp_path).read()
    assert_same(
        data.from_images(tmp_path, (4, 5), "L").read()["samples"],
        np.full((2, 1, 4, 5), 200, np.uint8),
    )


def test_a_bad_image_is_named_when_its_batch_comes(pets):
    save(pets / "dog/z.png")
    (pets / "dog/z.png").write_bytes((pets / "dog/z.png").read_bytes()[:70])
    batches = iter(data.Loader(data.from_images(pets), 4))
    assert next(batches).weight == 4
    with pytest.raises(ValueError, match=r"dog/z\.png is damaged"):
        next(batches)


@pytest.mark.parametrize(
    ("name", "message"),
    [("cat/x.heic", "is damaged, or in another"), ("x.png", "is in the folder of no class")],
)
def test_a_file_that_would_be_lost_is_named_at_once(pets, name, message):
    (pets / name).write_text("no image")
    with pytest.raises(ValueError, match=f"{name} {message}"):
        data.from_images(pets)
