"""Folders of images, through Pillow."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from singa_like.data.columns import Columns, InMemory
from singa_like.data.dataset import Dataset
from singa_like.data.readers.files import PathLike, as_classes, entries, extra, reading
from singa_like.data.resampling import as_size
from singa_like.ir.types import Array

_MODES = {"RGB": (3, "u1"), "RGBA": (4, "u1"), "L": (1, "u1"), "F": (1, "f4")}
"""The channels and the dtype of each."""
_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
_NOTES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".xmp", ".yaml", ".yml"}


def from_images(
    folder: PathLike,
    size: Any = None,
    mode: str = "RGB",
    *,
    classes: Iterable[str] | None = None,
    files: PathLike | Iterable[PathLike] | None = None,
    encoding: str = "utf-8",
) -> Dataset:
    """Images of (channels, height, width), decoded when needed. Each subfolder is a class.

    With a `size`, each is scaled to cover it and cut to it at the centre. `files` lists those to
    use, by their paths in `folder`, or is a text file that does.
    """
    if mode not in _MODES:
        raise ValueError(f"from_images: the mode is one of {', '.join(_MODES)}, not {mode!r}")
    folder = Path(folder).absolute()
    subfolders = [entry.name for entry in _visible(folder) if entry.is_dir()]
    names = list(
        _found(folder, bool(subfolders)) if files is None else _listed(folder, files, encoding)
    )
    if not names:
        raise ValueError(f"there are no images to read in {folder}")
    images = _Images(folder, names, size, mode)
    if classes is None and not any(os.sep in name for name in names):
        return Columns([images], {})
    known = as_classes(subfolders if classes is None else classes)
    numbers = {name: number for number, name in enumerate(known)}
    labels = np.array([numbers.get(name.partition(os.sep)[0], -1) for name in names])
    if labels.min() < 0:
        raise ValueError(
            f"{folder / names[labels.argmin()]} is in the folder of no class; they are "
            f"{', '.join(known):.200}. Move it, or choose the images with files="
        )
    return Columns([images, InMemory(labels)], {}, known)


def _visible(folder: PathLike) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        shown = [e for e in found if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: entry.name)


def _walk(folder: PathLike, prefix: str = "") -> Iterator[str]:
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(entry.path, prefix + entry.name + os.sep)
        else:
            yield prefix + entry.name


def _found(folder: Path, has_classes: bool) -> Iterator[str]:
    pillow = extra("PIL.Image")
    usual = {end for end, kind in pillow.registered_extensions().items() if kind in pillow.OPEN}
    for name in _walk(folder):
        suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122
        if suffix in usual:
            yield name
        elif suffix not in _NOTES and not (has_classes and os.sep not in name):
            # It may well be an image, so it is not passed over; but if not, say so before training.
            with reading(folder / name, OSError):
                pillow.open(folder / name).close()
            yield name


def _listed(folder: Path, files: PathLike | Iterable[PathLike], encoding: str) -> Iterator[str]:
    for place, line in entries(files, encoding):
        path = folder / line.replace("\\", "/")
        if not (path.is_file() and path.is_relative_to(folder)):
            raise FileNotFoundError(f"{place}: there is no file {line} in {folder}")
        yield str(path.relative_to(folder))


class _Images:
    is_slow = True

    def __init__(self, folder: Path, names: list[str], size: Any, mode: str) -> None:
        self._folder, self._names, self._mode, self.origin = folder, names, mode, str(folder)
        self._size = None if size is None else as_size(size)[::-1]
        channels, dtype = _MODES[mode]
        self.shape: tuple[int, ...] = (len(names), channels, *self._decoded(names[0]).size[::-1])
        self.dtype = np.dtype(dtype)

    def take(self, indices: Array) -> Array:
        result = np.empty((len(indices), *self.shape[1:]), self.dtype)
        for planes, index in zip(result, indices.tolist(), strict=True):
            image = self._decoded(self._names[index])
            if image.size[::-1] != self.shape[2:]:
                raise ValueError(
                    f"{self._folder / self._names[index]} has the height and width "
                    f"{image.size[::-1]}, but {self._names[0]} has {self.shape[2:]}; give size="
                )
            planes[...] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        return result

    def _decoded(self, name: str) -> Any:
        pillow, operations, path = extra("PIL.Image"), extra("PIL.ImageOps"), self._folder / name
        # Pillow's many decoders have no class of errors in common.
        with reading(path, Exception), pillow.open(path) as image:
            if self._size:
                # A JPEG can be decoded at a fraction of its size. Twice the need loses nothing.
                image.draft(None, (2 * max(self._size),) * 2)
            operations.exif_transpose(image, in_place=True)
            image.load()
        image = _in_mode(image, self._mode, path)
        if self._size in (None, image.size):
            return image
        return operations.fit(image, self._size, pillow.Resampling.BILINEAR)


def _in_mode(image: Any, mode: str, path: Path) -> Any:
    """Pillow's own conversion clips deep images, and shows what lies under transparent pixels."""
    pillow = extra("PIL.Image")
    if image.mode[0] in "IF":
        values = np.asarray(image)
        if mode == "F":
            return pillow.fromarray(values.astype(np.float32))
        # Pillow widens the 16 bits of a PGM file.
        if values.itemsize > 2 and (image.format, image.mode) != ("PPM", "I"):
            raise ValueError(f'{path} has 32-bit pixels, whose range is not known; give mode="F"')
        image = pillow.fromarray(np.rint(values / np.float32(257)).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = pillow.alpha_composite(
            pillow.new("RGBA", image.size, "white"), image.convert("RGBA")
        )
    return image if image.mode == mode else image.convert(mode)
