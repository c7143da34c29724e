"""cuBLASLt and cuDNN. The real ones make the descriptors, and NumPy does what those say."""

import ctypes
import functools
import json

import cudnn
import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas, cublasLt

from singa_like.ir.types import bfloat16
from tests.cuda.simulator.machine import memory_at
from tests.cuda.simulator.programs import HERE, shared_library
from tests.cuda.simulator.signatures import replace

H100 = {
    "deviceVer": 900,
    "deviceName": "NVIDIA H100 80GB HBM3",
    "driverVer": 13000,
    "multiProcessorCount": 132,
    "warpSize": 32,
    "maxCtasPerSM": 32,
    "maxThreadsPerSM": 2048,
    "maxSharedMemoryPerBlock": 48 << 10,
    "maxSharedMemoryPerBlockOptin": 227 << 10,
    "reservedSharedMemoryPerBlock": 1024,
    "oversizedSharedMemoryPerBlock": 0,
    "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536,
    "maxThreadsPerBlock": 1024,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "totalGlobalMem": 80 << 30,
    "l2CacheSize": 50 << 20,
    "memoryBusWidth": 5120,
    "smClockRateKHz": 1980000,
    "memClockRateKHz": 2619000,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "supportCoopLaunch": 1,
    "cudaDeviceId": 0,
}
_CUDA_TYPES = {"16F": np.float16, "16BF": bfloat16(), "32F": np.float32, "64F": np.float64}
_CUDNN_TYPES = dict(zip(("HALF", "BFLOAT16", "FLOAT", "DOUBLE"), _CUDA_TYPES.values(), strict=True))
_WORKSPACE_BYTES = 4096


@functools.cache
def load_without_driver(folder):
    """Must come before any real library of these names is loaded."""
    for name in ("libcuda.so.1", "libcudart.so.13"):
        options = (f"-Wl,-soname,{name}", "-xc", HERE / "no_driver.c")
        ctypes.CDLL(shared_library(folder / name, *options))


def array_at(address, shape, strides, dtype, alignment):
    assert address % alignment == 0
    size = np.dtype(dtype).itemsize
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return np.ndarray(shape, dtype, memory_at(address, span * size), 0, [s * size for s in strides])


def _use_workspace(address, nbytes):
    assert address % 256 == 0
    ctypes.memset(address, 0xFF, nbytes)


def _widened(x, *, as_tf32=False):
    if as_tf32:
        x = ((np.array(x).view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return x.astype(np.float64)


def _attribute(kind, descriptor, name):
    number = getattr(cublasLt, f"{kind.title().replace('_', '')}Attribute")[name]
    value = np.zeros((), getattr(cublasLt, f"get_{kind}_attribute_dtype")(number))
    written = np.zeros((), np.uint64)
    read = getattr(cublasLt, f"{kind}_get_attribute")
    read(descriptor, number, value.ctypes.data, value.nbytes, written.ctypes.data)
    return int(value)


def _dtype(number):
    return np.dtype(_CUDA_TYPES[CudaDataType(number).name.removeprefix("CUDA_R_")])


class Cublas:
    """An algorithm holds the alignments that it was chosen for, and insists on them."""

    def __init__(self, machine):
        self.machine = machine
        machine.has_matmul = True

    def install(self, patch):
        patch.setattr(cublasLt, "create", lambda: 0)
        replace(patch, cublasLt, self, "matmul_algo_get_heuristic matmul")

    def matmul_algo_get_heuristic(
        self, handle, operation, a, b, c, d, preference, wanted, results, count
    ):
        result = memory_at(results, cublasLt.matmul_heuristic_result_dtype.itemsize)
        result = result.view(cublasLt.matmul_heuristic_result_dtype)
        names = (f"MIN_ALIGNMENT_{name}_BYTES" for name in "ABD")
        result["algo"]["data_"][0, :3] = [
            _attribute("matmul_preference", preference, n) for n in names
        ]
        result["workspace_size"] = _WORKSPACE_BYTES
        ctypes.c_int.from_address(count).value = self.machine.has_matmul

    def matmul(self, handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, *rest):
        d, d_layout, algorithm, workspace, workspace_bytes, stream = rest
        get = functools.partial(_attribute, "matmul_desc", operation)
        scale, compute = _dtype(get("SCALE_TYPE")), cublas.ComputeType(get("COMPUTE_TYPE")).name
        assert [memory_at(x, scale.itemsize).view(scale)[0] for x in (alpha, beta)] == [1, 0]
        assert workspace_bytes >= _WORKSPACE_BYTES
        alignments = memory_at(algorithm, 24).view(np.uint64).tolist()
        left, right, result = map(
            self._matrices, (a, b, d), (a_layout, b_layout, d_layout), alignments
        )
        assert compute.startswith("COMPUTE_64F" if left.dtype == np.float64 else "COMPUTE_32F")
        assert scale == np.promote_types(np.float32, left.dtype)
        as_tf32 = compute == "COMPUTE_32F_FAST_TF32"
        assert left.dtype == np.float32 or not as_tf32
        left, right = (
            x.mT if get(name) else x for x, name in ((left, "TRANSA"), (right, "TRANSB"))
        )
        assert result.shape == (len(left), left.shape[1], right.shape[2])
        bias = np.zeros(())
        if cublasLt.Epilogue(get("EPILOGUE")) != cublasLt.Epilogue.DEFAULT:
            assert cublasLt.Epilogue(get("EPILOGUE")) == cublasLt.Epilogue.BIAS
            bias = array_at(get("BIAS_POINTER"), (result.shape[1], 1), (1, 0), result.dtype, 16)

        @np.errstate(all="ignore")
        def multiply():
            _use_workspace(workspace, workspace_bytes)
            assert not any(np.shares_memory(result, x) for x in (left, right, bias))
            product = _widened(left, as_tf32=as_tf32) @ _widened(right, as_tf32=as_tf32)
            result[...] = product + _widened(bias)

        self.machine.calls.update(["matmul", f"matmul {'tf32' if as_tf32 else left.dtype}"])
        self.machine.calls["matmul with bias"] += bool(bias.ndim)
        self.machine.enqueue(stream, multiply)

    @staticmethod
    def _matrices(address, layout, alignment):
        names = ("BATCH_COUNT", "ROWS", "COLS", "STRIDED_BATCH_OFFSET", "LD", "TYPE", "ORDER")
        *shape, apart, leading, dtype, order = (
            _attribute("matrix_layout", layout, n) for n in names
        )
        assert order == cublasLt.Order.COL
        assert leading >= shape[1]
        return array_at(address, shape, (apart, 1, leading), _dtype(dtype), alignment)


class Dnn:
    """cuDNN plans each call for an H100, and compiles any kernel that it generates."""

    def __init__(self, machine):
        self.machine, self.stream = machine, None
        self._properties = cudnn.create_device_properties(json.dumps(H100))

    def install(self, patch):
        real = cudnn.pygraph
        patch.setattr(cudnn, "create_handle", lambda: 0)
        patch.setattr(cudnn, "pygraph", lambda handle, **options: _Graph(self, real, options))
        replace(patch, cudnn, self, "set_stream")

    def set_stream(self, handle, stream):
        self.stream = stream


class _Graph:
    """Passes every call on to the real graph, and notes the operation that it is given."""

    def __init__(self, dnn, real, options):
        self._dnn, self._real = dnn, real(**options, device_property=dnn._properties)
        self._name = self._options = self._results = None
        self._refused = []

    def __getattr__(self, name):
        if name in _OPERATIONS:
            return functools.partial(self._add, name)
        return getattr(self._real, name)

    def _add(self, name, **options):
        results = getattr(self._real, name)(**options)
        self._name, self._options = name, options
        self._results = results if isinstance(results, list | tuple) else [results]
        return results

    def deselect_numeric_notes(self, notes):
        self._refused = notes
        self._real.deselect_numeric_notes(notes)

    def execute(self, addresses, workspace, handle):
        arrays = {id(tensor): self._array(tensor, at) for tensor, at in addresses.items()}
        given = {name: arrays[id(x)] for name, x in self._options.items() if id(x) in arrays}
        settings = {name: x for name, x in self._options.items() if name not in given}
        results, nbytes = [arrays[id(y)] for y in self._results], self.get_workspace_size()
        assert len(arrays) == len(given) + len(results)
        as_tf32 = (
            results[0].dtype == np.float32 and cudnn.numerical_note.TENSOR_CORE not in self._refused
        )

        @np.errstate(all="ignore")
        def compute():
            _use_workspace(workspace, nbytes)
            assert not any(np.shares_memory(y, x) for y in results for x in given.values())
            wide = {name: _widened(x, as_tf32=as_tf32) for name, x in given.items()}
            found = _OPERATIONS[self._name](results[0].shape, **wide, **settings)
            for result, value in zip(results, found, strict=True):
                assert result.shape == value.shape
                result[...] = value

        machine = self._dnn.machine
        machine.calls.update(
            [self._name, f"{self._name} {'tf32' if as_tf32 else results[0].dtype}"]
        )
        machine.enqueue(self._dnn.stream, compute)

    @staticmethod
    def _array(tensor, address):
        dtype = _CUDNN_TYPES[tensor.get_data_type().name]
        return array_at(address, tensor.get_dim(), tensor.get_stride(), dtype, 16)


def _taps(image, filters, result, pre_padding, post_padding, stride, dilation):
    """From shapes: the padding, and for each tap of each group its part of the three tensors."""
    widths = [(0, 0), (0, 0), *zip(pre_padding, post_padding, strict=True)]
    groups, parts = image[1] // filters[1], []
    geometry = zip(image[2:], widths[2:], filters[2:], stride, dilation, strict=True)
    assert [(n + sum(p) - (k - 1) * d - 1) // s + 1 for n, p, k, s, d in geometry] == [*result[2:]]
    for tap in np.ndindex(*filters[2:]):
        steps = zip(tap, dilation, stride, result[2:], strict=True)
        parts.append(
            ((..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in steps)), tap)
        )
    return widths, groups, parts


def _by_group(x, groups):
    """(groups, batch and positions, channels)."""
    return np.moveaxis(x.reshape(len(x), groups, x.shape[1] // groups, -1), (0, 3), (1, 2)).reshape(
        groups, -1, x.shape[1] // groups
    )


def _from_groups(x, shape):
    return np.moveaxis(x.reshape(len(x), shape[0], -1, x.shape[2]), (1, 2), (0, 3)).reshape(shape)


def _tap(weight, tap, groups):
    return weight[(..., *tap)].reshape(groups, -1, weight.shape[1])


def _forward(shape, image, weight, **geometry):
    widths, groups, parts = _taps(image.shape, weight.shape, shape, **geometry)
    padded = np.pad(image, widths)
    total = sum(_by_group(padded[key], groups) @ _tap(weight, tap, groups).mT for key, tap in parts)
    return [_from_groups(total, shape)]


def _image_gradient(shape, loss, filter, **geometry):
    widths, groups, parts = _taps(shape, filter.shape, loss.shape, **geometry)
    padded, rows = np.pad(np.zeros(shape), widths), _by_group(loss, groups)
    for key, tap in parts:
        padded[key] += _from_groups(rows @ _tap(filter, tap, groups), padded[key].shape)
    return [padded[tuple(slice(low, low + n) for (low, _), n in zip(widths, shape, strict=True))]]


def _filter_gradient(shape, image, loss, **geometry):
    widths, groups, parts = _taps(image.shape, shape, loss.shape, **geometry)
    padded, rows, result = np.pad(image, widths), _by_group(loss, groups), np.zeros(shape)
    for key, tap in parts:
        result[(..., *tap)] = (rows.mT @ _by_group(padded[key], groups)).reshape(shape[:2])
    return [result]


def _scores(q, k, attn_scale, use_causal_mask):
    scores = q @ k.mT * attn_scale
    return np.where(np.tri(*scores.shape[-2:]), scores, -np.inf) if use_causal_mask else scores


def _attention(shape, q, k, v, generate_stats, **options):
    scores = _scores(q, k, **options)
    logs = np.logaddexp.reduce(scores, -1, keepdims=True)
    return [np.exp(scores - logs) @ v, logs]


def _attention_gradient(shape, q, k, v, o, stats, use_deterministic_algorithm, **options):
    do = options.pop("dO")
    weights = np.exp(_scores(q, k, **options) - stats)
    dscores = weights * (do @ v.mT - (do * o).sum(-1, keepdims=True)) * options["attn_scale"]
    return [dscores @ k, dscores.mT @ q, weights.mT @ do]


_OPERATIONS = {
    "conv_fprop": _forward,
    "conv_dgrad": _image_gradient,
    "conv_wgrad": _filter_gradient,
    "sdpa": _attention,
    "sdpa_backward": _attention_gradient,
}
