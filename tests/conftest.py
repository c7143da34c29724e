"""Runs each test on each device, apart from the other tests and from the user's kernel cache."""

import functools

import pytest

from singa_like import autograd, device
from singa_like.backends import cuda
from singa_like.device.scope import Scope, current

pytest.register_assert_rewrite("tests.support", "tests.cuda.simulator")


def pytest_addoption(parser):
    parser.addoption(
        "--simulate-gpu", action="store_true", help="run the GPU half on the simulator (slow)"
    )


def pytest_generate_tests(metafunc):
    if "device_kind" not in metafunc.fixturenames:
        return
    if metafunc.definition.get_closest_marker("one_device"):
        return
    absence = None if metafunc.config.getoption("--simulate-gpu") else _why_no_gpu()
    marks = [pytest.mark.gpu, pytest.mark.skipif(absence is not None, reason=absence or "")]
    metafunc.parametrize("device_kind", ["cpu", pytest.param("gpu", marks=marks)], indirect=True)


@functools.cache
def _why_no_gpu():
    try:
        cuda.require_gpu(0)
    except RuntimeError as error:
        return str(error)
    return None


@pytest.fixture(scope="session")
def _kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SINGA_LIKE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(scope="session")
def simulator(tmp_path_factory, pytestconfig):
    """Has to be entered, to take the place of GPU 0."""
    pytest.importorskip("cupy", reason="the cuda extra is not installed")
    from tests.cuda.simulator import Simulator  # noqa: PLC0415

    folder = tmp_path_factory.mktemp("simulator")
    return Simulator(folder, with_nvrtc=not pytestconfig.getoption("--simulate-gpu"))


@pytest.fixture(autouse=True)
def device_kind(request, _kernel_cache):
    """Makes the CPU or the GPU the default device, with a clean slate."""
    kind, cpu = getattr(request, "param", "cpu"), device.create_cpu_device()
    threads = cpu.threads
    if kind == "gpu":
        device.set_default_device(request.getfixturevalue("gpu"))
    device.get_default_device().SetRandSeed(0)
    yield kind
    current.scope = Scope()
    autograd.training = False
    device.set_default_device(cpu)
    device.set_num_threads(threads)


@pytest.fixture
def gpu(request):
    """GPU 0, or a simulated one if there is none."""
    if _why_no_gpu() is None and not request.config.getoption("--simulate-gpu"):
        yield device.create_cuda_gpu()
        return
    with request.getfixturevalue("simulator"):
        yield device.create_cuda_gpu()


@pytest.fixture(params=[False, True], ids=["eager", "graph"])
def graph(request):
    """Runs the test in each mode, and tells it which."""
    device.get_default_device().EnableGraph(request.param)
    return request.param


@pytest.fixture
def dev(device_kind):
    """The default device, in graph mode, with no plans yet; on the CPU, with no loaded code."""
    default = device.get_default_device()
    fresh = device.Device(None if default.is_host else default.backend)
    device.set_default_device(fresh)
    fresh.EnableGraph(True)
    return fresh
