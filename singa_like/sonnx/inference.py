"""Runs a network for inference."""

from collections.abc import Mapping
from typing import Any

from singa_like.device import Device
from singa_like.sonnx.network import Network
from singa_like.tensor import Tensor


class Inference:
    def __init__(self, network: Network) -> None:
        self._network = network

    def run(
        self,
        inputs: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
    ) -> list[Any]:
        return self._network.run({**weights, **inputs}, outputs, device)

    run_in_mode = run
