"""NVRTC, the cache of what it makes, and machines with no GPU."""

import re

import pytest

from singa_like import tensor
from singa_like.backends.cuda import kernels
from singa_like.backends.cuda.source import Writer, size
from singa_like.backends.disk_cache import DiskCache
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import FLOAT32
from tests.support import run_python

NO_GPU = """
import sys
{preparation}
from singa_like import device
assert device.get_num_gpus() == 0 and device.get_best_device() is device.create_cpu_device()
device.create_cuda_gpu()
"""


@pytest.mark.parametrize(
    ("preparation", "message"),
    [
        ("", "there is no GPU 0 to use: CUDA 13 finds no GPU with an NVIDIA driver"),
        ("sys.modules['cupy'] = None", r'cupy is not installed; run pip install "\.\[cuda\]"'),
    ],
    ids=["no GPU", "no CuPy"],
)
def test_asking_for_a_gpu_that_cannot_be_used_says_why(preparation, message):
    result = run_python("-c", NO_GPU.format(preparation=preparation), CUDA_VISIBLE_DEVICES="")
    assert re.search(f"RuntimeError: .*{message}", result.stderr)


def test_a_second_process_would_find_its_kernels_on_disk(gpu, tmp_path):
    write = Writer()
    write(f"{write.pointer(Buffer(8, FLOAT32))}[{size(3)}] = 1;")
    code, counts = write.code(32, (1, 1)), []
    for _ in range(2):
        store = kernels.Kernels(gpu.backend.gpu, DiskCache(tmp_path, 1 << 20))
        store.load([store.choose(code.template, code.sizes, shapes_vary=False)[0]])
        counts.append(store.generated)
    assert counts == [1, 0]


def test_a_kernel_that_nvrtc_refuses_shows_the_log():
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        kernels.compile_to_cubin("__global__ void kernel() { missing(); }", "sm_90")


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_120"])
def test_other_generations_take_the_same_source(machine, on_gpu, architecture):
    x = tensor.ones((3, 300), dtype="bfloat16")
    total = tensor.softmax(x).as_type("float16").sum()
    source = "".join({function.source for function in machine.launched})
    assert float(total) == pytest.approx(3, rel=0.01)
    assert machine.programs.real_compile(source, architecture).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_elementwise_kernels_move_16_bytes_at_once(machine, on_gpu, dtype):
    x = tensor.ones((1 << 12,), dtype=dtype)
    x * x - x
    nvrtc, headers = kernels.nvrtc, kernels._headers()
    source = machine.launched[-1].source
    program = nvrtc.createProgram(source, "kernel.cu", [*headers.values()], [*headers])
    nvrtc.compileProgram(program, kernels.options("compute_90"))
    ptx = nvrtc.getPTX(program).decode()
    assert re.search(r"ld\.global\.(v4\.[bfu]32|v2\.[bu]64)", ptx)
    assert re.search(r"st\.global\.(v4\.[bfu]32|v2\.[bu]64)", ptx)
    assert ".local" not in ptx
