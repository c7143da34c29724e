"""Code for other instruction sets, and conversions that no instruction does in one go."""

import itertools
import platform

import llvmlite.binding as llvm
import numpy as np
import pytest

from singa_like import autograd, tensor
from singa_like.backends.cpu import transcendental
from singa_like.backends.cpu.backend import CpuBackend
from singa_like.backends.cpu.builder import Builder
from singa_like.backends.cpu.jit import Jit
from singa_like.backends.cpu.target import host
from singa_like.device import Device
from tests.support import device_like

pytestmark = pytest.mark.one_device

DTYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]


def gradients_on(target):
    dev, random = Device(CpuBackend(target)), np.random.default_rng(0)
    dev.EnableGraph(True)
    shapes = (3, 35, 12, 11), (37, 35, 3, 3), (37, 1, 3, 3)
    x, *filters = leaves = [
        tensor.Tensor(device=dev, data=random.normal(0, 0.2, shape), requires_grad=True)
        for shape in shapes
    ]
    y = autograd.gelu(autograd.conv(x, filters[0], padding=1))
    y = autograd.max_pool(autograd.tanh(autograd.conv(y, filters[1], group=37)), 2)
    y = autograd.log_softmax(autograd.attention(y, y, y, causal=True))
    return [gradient.numpy() for gradient in autograd.grad(y.sum(), leaves)]


def test_the_architectures_baseline_gives_the_same_gradients():
    baseline = {"x86_64": "x86-64"}.get(platform.machine(), "generic")
    plain = host().shaped_like("sse")._replace(cpu=baseline, features="", fused_multiply_add=False)
    for found, expected in zip(gradients_on(plain), gradients_on(host()), strict=True):
        assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("unit", "triple", "cpu", "instruction"),
    [
        ("neon", "aarch64-unknown-linux-gnu", "neoverse-n1", "fmla"),
        ("avx2", "x86_64-unknown-linux-gnu", "znver3", "vfmadd231ps"),
    ],
)
def test_kernels_compile_for_other_processors(unit, triple, cpu, instruction, monkeypatch):
    sources, load = [], Jit._load
    monkeypatch.setattr(Jit, "_load", lambda jit, text: sources.append(text) or load(jit, text))
    gradients_on(host().shaped_like(unit)._replace(fused_multiply_add=True))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu)
    assembly = [machine.emit_assembly(llvm.parse_assembly(source)) for source in sources]
    assert any(instruction in text for text in assembly)


def test_padding_stays_zero_where_masks_are_vectors():
    has_avx2 = host().has("avx2")
    narrow = (
        host()
        .shaped_like("avx512")
        ._replace(
            cpu="haswell" if has_avx2 else "generic", features="", fused_multiply_add=has_avx2
        )
    )
    dev = Device(CpuBackend(narrow))
    x, w = tensor.ones((2, 3, 45, 37), dev), tensor.ones((18, 3, 7, 7), dev)
    last_column = autograd.conv(x, w, stride=2, padding=3).numpy()[:, :, 5, -1]
    np.testing.assert_array_equal(last_column, 3 * 7 * 4)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DTYPES, 2)))
def test_every_cast_agrees_with_numpy(source, target, dev):
    values = np.linspace(0, 100, 19).astype(source)
    found = tensor.from_numpy(values).as_type(target).numpy()
    np.testing.assert_array_equal(found, values.astype(target), strict=True)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_a_cast_to_integers_saturates(source, target, dev):
    limits = np.iinfo(target)
    edges = np.array([limits.min, limits.max + 1, 0, -1, -1e30, 1e30], source)
    values = np.concatenate([edges, *(np.nextafter(edges, end) for end in (-np.inf, np.inf))])
    expected = [min(max(int(x), limits.min), limits.max) for x in values]
    found = tensor.from_numpy(np.append(values, [-np.inf, np.inf, np.nan]).astype(source))
    assert found.as_type(target).numpy().tolist() == [*expected, limits.min, limits.max, 0]


@pytest.mark.parametrize(
    ("unit", "dtype", "channels"),
    [
        *(("avx2", "float32", 3), ("avx2", "bool", 2), ("avx2", "float16", 4)),
        *(("avx512", "float32", 4), ("avx512", "int8", 3), ("neon", "float64", 2)),
    ],
)
def test_alternating_channels_are_woven_and_taken_apart(unit, dtype, channels):
    dev = device_like(unit)
    dev.EnableGraph(True)
    # From the second length on, the extents are passed at run time.
    for length in (261, 333, 256):
        planes = np.random.default_rng(0).integers(0, 3, (2, channels, length)).astype(dtype)
        pixels = planes.transpose(0, 2, 1).copy()
        for source, expected in (planes, pixels), (pixels, planes):
            found = tensor.from_numpy(source, dev).transpose((0, 2, 1)).flatten()
            np.testing.assert_array_equal(found.numpy(), expected.ravel(), strict=True)
        backwards = tensor.from_numpy(planes, dev)[..., ::-1]
        np.testing.assert_array_equal(backwards.numpy(), planes[..., ::-1], strict=True)


def test_float64_rounds_to_float16_only_once(dev):
    ties = 1 + (np.arange(20) + 0.5) * 2.0**-10
    values = np.concatenate([ties, ties + 1e-12, -ties + 1e-12, [1e300, 1e-300, np.nan, -np.inf]])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(tensor.from_numpy(values).as_type("float16").numpy(), expected)


def test_wide_vectors_are_cut_up_for_an_instruction_of_avx512():
    target = host().shaped_like("avx512")._replace(features="+avx512f")
    b = Builder(target)
    b.store(transcendental.exp(b, b.load(b.buffer(0), "float", 64)), b.buffer(1))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("x86_64-unknown-linux-gnu").create_target_machine("znver4")
    assert machine.emit_assembly(llvm.parse_assembly(b.source())).count("vscalefps") == 4


def test_pieces_of_a_vector_go_back_to_their_places(dev, monkeypatch):
    def in_pieces(b, x):
        return b.in_pieces(2, lambda piece: transcendental.exp(b, piece), x)

    monkeypatch.setitem(transcendental.FUNCTIONS, ("exp", "float"), in_pieces)
    x = np.linspace(-3, 3, 256, dtype=np.float32)
    np.testing.assert_allclose(tensor.exp(tensor.from_numpy(x)), np.exp(x), 1e-6)
