"""These tests choose their own devices."""

import pytest

from singa_like import device


def pytest_pycollect_makemodule(module_path, parent):
    module = pytest.Module.from_parent(parent, path=module_path)
    module.add_marker(pytest.mark.one_device)
    return module


@pytest.fixture
def machine(gpu, request):
    """The simulated machine, which shows what the back end asks of CUDA."""
    if "Simulated" not in device.device_query(0):
        pytest.skip("the simulator cannot share a process with a real driver")
    return request.getfixturevalue("simulator").machine


@pytest.fixture
def on_gpu(gpu):
    """The GPU, as the default device and with no plans."""
    device.set_default_device(gpu)
    gpu.ResetGraph()
    gpu.SetRandSeed(0)
    return gpu
