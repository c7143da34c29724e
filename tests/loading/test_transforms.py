"""The transforms, against Pillow and against plain formulas."""

import math

import numpy as np
import pytest
from PIL import Image

from singa_like import data
from tests.support import assert_close, assert_same, normal

pytestmark = pytest.mark.one_device


def images(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def through(transform, values):
    return next(iter(data.Loader(values, len(values), transform=transform))).samples.numpy()


def by_pillow(function, values):
    planes = values.reshape(-1, *values.shape[-2:]).astype(np.float32)
    made = np.stack([function(Image.fromarray(plane)) for plane in planes])
    return made.reshape(*values.shape[:-2], *made.shape[1:])


def affine(*coefficients):
    return lambda image: image.transform(image.size, Image.AFFINE, coefficients, Image.BILINEAR)


def test_normalize():
    x, mean, std = images(4, 3, 5, 3), np.array([10, 20, 30]), np.array([2, 4, 8])
    expected = (x - mean[:, None, None]) / std[:, None, None]
    assert_same(through(data.Normalize(mean, std), x), expected.astype(np.float32))
    assert_close(through(data.Normalize(0, 255), x), x / 255)
    assert_close(through(data.Normalize(x.mean(0), 2), x), (x - x.mean(0)) / 2)
    offsets = normal(4, 2)
    assert_close(through(data.Normalize(1e9, 1), offsets.astype(np.float64) + 1e9), offsets)


def test_a_transform_changes_only_its_field():
    x = images(2, 3, 3)
    steps = [data.Rotate((90, 90), field="b"), data.Flip(1), data.Normalize(0, 2, field="b")]
    a, b = next(iter(data.Loader({"a": x, "b": x}, 2, transform=steps)))
    assert_same(a, x[..., ::-1])
    assert_close(b, np.rot90(x, axes=(1, 2)) / 2)


@pytest.mark.parametrize("mode", ["zeros", "reflect", "edge"])
def test_crops_and_flips_give_every_window_and_no_other(mode):
    image = images(3, 6, 7)
    padded = np.pad(image, ((0, 0), (2, 2), (2, 2)), mode.replace("zeros", "constant"))
    crops = [padded[:, top : top + 6, left : left + 5] for top, left in np.ndindex(5, 7)]
    made = through([data.RandomCrop((6, 5), 2, mode), data.Flip()], np.stack([image] * 1000))
    expected = {crop[..., ::way].tobytes() for crop in crops for way in (1, -1)}
    assert {each.tobytes() for each in made} == expected


def test_the_centre_and_a_vertical_flip():
    x = images(2, 7, 8)
    assert_same(through([data.CenterCrop(4), data.Flip(1, vertical=True)], x), x[:, 4:0:-1, 2:6])


@pytest.mark.parametrize("size", [(7, 9), (40, 50), (90, 33), (1, 1)])
def test_resize_is_pillows(size):
    x = images(2, 3, 40, 50)
    expected = by_pillow(lambda image: image.resize(size[::-1], Image.BILINEAR), x)
    assert_close(through(data.Resize(size), x), expected)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_missing_value_reaches_only_the_pixels_that_cover_it(value):
    x, expected = np.ones((1, 64, 64), np.float32), np.ones((1, 32, 32))
    x[0, 30, 30], expected[0, 14:16, 14:16] = value, value
    assert_close(through(data.Resize(32), x), expected)


@pytest.mark.parametrize("shape", [(40, 2, 20, 30), (2, 130, 150)], ids=["small", "large"])
@pytest.mark.parametrize("kind", ["rotate", "translate", "shear x", "shear y"])
def test_warps_are_pillows(kind, shape):
    # Pillow treats the outermost half pixel in its own way, so the images have a black border.
    x, slope = np.zeros(shape, np.uint8), math.tan(math.radians(15))
    x[..., 1:-1, 1:-1] = images(*shape)[..., 1:-1, 1:-1]
    ours, theirs = {
        "rotate": (data.Rotate((25, 25)), lambda image: image.rotate(25, Image.BILINEAR)),
        "translate": (data.Translate((2.5, 2.5), (-1.25, -1.25)), affine(1, 0, -2.5, 0, 1, 1.25)),
        "shear x": (data.Shear(x=(15, 15)), affine(1, -slope, slope * shape[-2] / 2, 0, 1, 0)),
        "shear y": (data.Shear(y=(15, 15)), affine(1, 0, 0, -slope, 1, slope * shape[-1] / 2)),
    }[kind]
    assert_close(through(ours, x), by_pillow(theirs, x), 1e-4)


def test_each_image_has_its_own_amount_within_the_range():
    dots = np.zeros((500, 1, 11))
    dots[..., 5] = 1
    shifts = through(data.Translate(x=3), dots)[:, 0] @ np.arange(-5, 6)
    assert_close(np.quantile(shifts, [0, 0.25, 0.5, 0.75, 1]), np.linspace(-3, 3, 5), 0.1)


def test_warps_in_a_row_are_one_resampling():
    x = images(2, 3, 12, 10)
    there = [data.Rotate((30, 30)), data.Translate((0.5, 0.5)), data.Shear((9, 9), (20, 20))]
    back = [data.Shear(y=(-20, -20)), data.Shear(x=(-9, -9)), data.Translate((-0.5, -0.5))]
    assert_close(through([*there, *back, data.Rotate((-30, -30))], x), x)


@pytest.mark.parametrize(
    "last", [data.RandomCrop((5, 8)), data.RandomCrop(9, 2), data.CenterCrop(5)]
)
def test_whole_pixel_steps_mean_the_same_after_a_warp(last):
    x, steps = images(6, 2, 12, 10), [data.Rotate(40), data.Flip(), last]
    apart = [steps[0], lambda batch, random: batch, *steps[1:]]
    assert_close(through(steps, x), through(apart, x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: through(data.CenterCrop(9), images(1, 8, 9)), r"\(9, 9\) does not fit"),
        (lambda: through(data.Flip(), images(1, 8)), r"Flip: needs a batch .* not \(1, 8\)"),
        (lambda: through(data.Normalize([1, 2, 3], 1), images(1, 1, 3, 3)), "do not fit"),
        (lambda: through(data.Flip(field="x"), images(1, 2, 2)), "no field 'x'"),
        (lambda: data.Normalize(0, [1, 0]), "std over 0"),
        (lambda: data.Rotate((5, 1)), r"\(low, high\)"),
        (lambda: data.RandomCrop(3, (1, 2)), "one whole padding"),
        (lambda: data.Resize(0), "positive"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make()
