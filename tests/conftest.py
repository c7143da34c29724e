"""Keeps tests apart from each other and from the user's kernel cache."""

import pytest

from singa_like import autograd, device
from singa_like.device.scope import Scope, current

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True, scope="session")
def _kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SINGA_LIKE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def _clean_slate():
    cpu = device.create_cpu_device()
    threads = cpu.threads
    cpu.SetRandSeed(0)
    yield
    current.scope = Scope()
    autograd.training = False
    device.set_default_device(cpu)
    device.set_num_threads(threads)


@pytest.fixture(params=[False, True], ids=["eager", "graph"])
def graph(request):
    """Runs the test in each mode, and tells it which."""
    device.get_default_device().EnableGraph(request.param)
    return request.param


@pytest.fixture
def dev():
    """The default device, in graph mode, with no plans or loaded code yet."""
    fresh = device.Device()
    device.set_default_device(fresh)
    fresh.EnableGraph(True)
    return fresh
