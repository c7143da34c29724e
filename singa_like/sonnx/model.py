"""An imported model as a Module."""

import os
from collections.abc import Sequence
from typing import Any

from onnx import ModelProto

from singa_like.device import get_default_device
from singa_like.module import Module
from singa_like.sonnx.files import as_model
from singa_like.sonnx.inference import Inference
from singa_like.sonnx.network import Network
from singa_like.sonnx.values import as_own
from singa_like.tensor import Tensor


class SONNXModel(Module):
    """Its weights and statistics have their ONNX names. Subclass it to add layers and a step."""

    def __init__(self, onnx_model: ModelProto | str | os.PathLike[str]) -> None:
        super().__init__()
        self._network = Network(as_model(onnx_model))
        self._inference = Inference(self._network)
        self._imported = _Weights(self._network.take_weights(get_default_device()))

    def forward(
        self, *x: Any, aux_output: Sequence[str] = (), last_layers: int | None = None
    ) -> Any:
        """The outputs, or those of the last of `nodes[:last_layers]`; and then `aux_output`."""
        self._follow_to_gpu(x)
        weights = self._imported.by_name
        tensors = (t for t in (*x, *weights.values()) if isinstance(t, Tensor))
        device = next((t.device for t in tensors), get_default_device())
        given = self._network.inputs.checked(x, any_batch=True)
        inputs = {name: as_own(value, device) for name, value in given.items()}
        return self._inference.run(
            inputs, weights, self._network.outputs(last_layers, aux_output), device
        )

    def _members(self, prefix: str, kinds: tuple[type, ...]) -> list[tuple[str, Any]]:
        imported = [(prefix + name, weight) for name, weight in self._imported.by_name.items()]
        return [*super()._members(prefix, kinds), *reversed(imported)]


class _Weights:
    """Not a dict itself, which would put an attribute's name before each of theirs."""

    def __init__(self, by_name: dict[str, Tensor]) -> None:
        self.by_name = by_name
