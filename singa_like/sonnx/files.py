"""Reads and writes ONNX files, and the external data of large ones."""

import contextlib
import math
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple

from google.protobuf.message import DecodeError, EncodeError, Message  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto, helper, numpy_helper

from singa_like.checkpoint.replacing import require_replaceable, sync_folder
from singa_like.sonnx.values import ModelError

# Protocol Buffers cannot parse more.
_MOST_BYTES = (2 << 30) - (1 << 20)
_SMALLEST_EXTERNAL, _ALIGNMENT = 1024, 4096
_TOKEN_BYTES = 8
_COUNT = re.compile("[0-9]{1,20}")
_MAY_HOLD_TENSORS = ("Graph", "Node", "Attribute", "Function", "TrainingInfo", "SparseTensor")


class _Stretch(NamedTuple):
    file: Path
    offset: int
    length: int


def load(path: str | os.PathLike[str]) -> ModelProto:
    """The model with its external data, which must lie in the model's own folder."""
    path, model = Path(path), ModelProto()
    contents = path.read_bytes()
    if not contents:
        raise ModelError(f"{path} is empty")
    if contents.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, and not the model itself")
    try:
        model.ParseFromString(contents)
    except DecodeError:
        raise ModelError(f"{path} is truncated, or is not an ONNX model") from None
    # A cut between two fields still parses. Operator sets came with IR version 3.
    if not model.HasField("graph") or (model.ir_version >= 3 and not model.opset_import):
        missing = "operator set" if model.HasField("graph") else "graph"
        raise ModelError(f"{path} is truncated, or is not an ONNX model: it has no {missing}")
    external = [t for t in _tensors(model) if t.data_location == TensorProto.EXTERNAL]
    for tensor, stretch in [(tensor, _locate(tensor, path)) for tensor in external]:
        with stretch.file.open("rb") as file:
            file.seek(stretch.offset)
            tensor.raw_data = file.read(stretch.length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return model


def as_model(model: ModelProto | str | os.PathLike[str]) -> ModelProto:
    return model if isinstance(model, ModelProto) else load(model)


def save(model: ModelProto, path: str | os.PathLike[str]) -> None:
    """Whatever stops it, `path` holds the old model or the new one, and its data is whole.

    Above 2 GB the weights go to a file beside it, whose name is new each time. So the one rename
    of the model switches both.
    """
    if not isinstance(model, ModelProto):
        raise TypeError(f"save: expected a ModelProto, not {type(model).__name__}")
    path = Path(path).resolve()
    require_replaceable(path)
    own = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{{2 * _TOKEN_BYTES}}}\.(data|partial)")
    stale = [file for file in path.parent.iterdir() if own.fullmatch(file.name)]
    token = secrets.token_hex(_TOKEN_BYTES)
    draft, data = (path.with_name(f"{path.name}.{token}.{end}") for end in ("partial", "data"))
    is_drafted = False
    try:
        contents = _whole(model)
        if contents is None:
            with _creating(data, path) as file:
                contents = _without_data(model, file, data.name)
        with _creating(draft, path) as file:
            file.write(contents)
        is_drafted = True
        draft.replace(path)
    except BaseException:
        # An interrupt may come just after the rename, when the data is in use.
        if not is_drafted or draft.exists():
            draft.unlink(missing_ok=True)
            data.unlink(missing_ok=True)
        raise
    sync_folder(path.parent)
    for old in stale:
        old.unlink(missing_ok=True)


def _locate(tensor: TensorProto, model: Path) -> _Stretch:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"{model}: the external data of {tensor.name!r}, {location!r},"
    # Text that is not UTF-8 comes as bytes.
    if not all(isinstance(text, str) for text in entries.values()):
        raise ModelError(f"{subject} is described by something that is not text")
    # This flavour of path knows both separators, and drives.
    written = PureWindowsPath(location)
    if written.anchor or ".." in written.parts or "\0" in location:
        raise ModelError(f"{subject} is outside the model's folder")
    # A model that is itself a link, as in a Hugging Face cache, also has its target's folder.
    folders = model.parent.resolve(), model.resolve().parent
    files = [Path(os.path.realpath(folder / location)) for folder in folders]
    if not all(any(map(file.is_relative_to, folders)) for file in files):
        raise ModelError(f"{subject} is a link that leads outside the model's folder")
    file = next(filter(os.path.isfile, files), None)
    if file is None:
        raise ModelError(f"{subject} is missing")
    if not all(_COUNT.fullmatch(entries.get(key, "0")) for key in ("offset", "length")):
        raise ModelError(f"{subject} has an offset or length that is no count of bytes")
    size, offset = file.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", _size(tensor) or max(size - offset, 0)))
    if offset + length > size:
        raise ModelError(f"{subject} is too short: it has {size} of {offset + length} bytes")
    return _Stretch(file, offset, length)


def _size(tensor: TensorProto) -> int:
    """In bytes; zero for strings, and for types of which several elements may share a byte."""
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        return 0
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    is_plain = dtype.kind != "O" and (dtype.itemsize > 1 or dtype.kind in "biu")
    return max(math.prod(tensor.dims), 0) * dtype.itemsize if is_plain else 0


def _tensors(message: Message) -> Iterator[TensorProto]:
    for field, value in message.ListFields():
        if _leads_to_tensors(field):
            for item in [value] if isinstance(value, Message) else value:
                yield from [item] if isinstance(item, TensorProto) else _tensors(item)


def _leads_to_tensors(field: Any) -> bool:
    kind = field.message_type.name.removesuffix("Proto") if field.message_type else None
    return kind == "Tensor" or kind in _MAY_HOLD_TENSORS


def _whole(model: ModelProto) -> bytes | None:
    """None if it is too large for one file."""
    tensors = list(_tensors(model))
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ModelError(f"the external data of {tensor.name!r} is not loaded; use sonnx.load")
    if sum(map(_size, tensors)) <= _MOST_BYTES:
        with contextlib.suppress(EncodeError, ValueError):
            if len(contents := model.SerializeToString()) <= _MOST_BYTES:
                return bytes(contents)
    return None


def _without_data(model: ModelProto, file: BinaryIO, location: str) -> bytes:
    """Writes the large tensors to `file`, and gives a model that refers to them."""

    def move(source: TensorProto, target: TensorProto) -> None:
        is_raw = source.HasField("raw_data") or source.data_type == TensorProto.STRING
        raw = source if is_raw else numpy_helper.from_array(numpy_helper.to_array(source))
        if len(data := raw.raw_data) < _SMALLEST_EXTERNAL:
            target.CopyFrom(source)
            return
        target.MergeFrom(TensorProto(name=source.name or None, dims=source.dims))
        target.data_type = source.data_type
        target.data_location = TensorProto.EXTERNAL
        file.write(bytes(-file.tell() % _ALIGNMENT))
        for key, value in {
            "location": location,
            "offset": file.tell(),
            "length": len(data),
        }.items():
            target.external_data.add(key=key, value=str(value))
        file.write(data)

    light = ModelProto()
    _copy(model, light, move)
    return bytes(light.SerializeToString())


def _copy(source: Any, target: Any, copy_tensor: Callable[[Any, Any], None]) -> None:
    if isinstance(source, TensorProto):
        copy_tensor(source, target)
        return
    target.SetInParent()
    for field, value in source.ListFields():
        own = getattr(target, field.name)
        if _leads_to_tensors(field):
            for item in [value] if isinstance(value, Message) else value:
                _copy(item, own if item is value else own.add(), copy_tensor)
        elif isinstance(value, Message):
            own.CopyFrom(value)
        elif isinstance(value, str | bytes | int | float):
            setattr(target, field.name, value)
        else:
            own.extend(value)


@contextlib.contextmanager
def _creating(path: Path, old_model: Path) -> Iterator[BinaryIO]:
    """A new file with the old model's permissions, which is on the disk afterwards."""
    with path.open("xb") as file:
        if old_model.exists():
            shutil.copymode(old_model, path)
        yield file
        file.flush()
        os.fsync(file.fileno())
