"""ONNX's back-end interface."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from onnx import ModelProto, NodeProto, TypeProto, defs, helper
from onnx.backend.base import Backend, BackendRep

from singa_like.device import Device, create_cuda_gpu_on, get_num_gpus
from singa_like.device.device import cpu
from singa_like.sonnx.files import as_model
from singa_like.sonnx.inference import Inference
from singa_like.sonnx.network import Network
from singa_like.sonnx.program import parse_model
from singa_like.sonnx.values import UnsupportedError, as_own
from singa_like.tensor import Tensor

_GPU_NAME = re.compile(r"(?:CUDA|GPU)(?::(\d+))?")


class SingaRep(BackendRep):
    """A model that is ready to run. `tensor_map` has its weights and statistics by name."""

    def __init__(self, model: ModelProto, device: Device) -> None:
        self.device, self._network = device, Network(model)
        self.tensor_map = self._network.take_weights(device)
        self._inference = Inference(self._network)

    def run(  # type: ignore[override]
        self, inputs: Any, last_layers: int | None = None, aux_output: Sequence[str] = ()
    ) -> list[Any]:
        """Arrays for arrays, which is inference; Tensors for Tensors, which follows the mode."""
        given = self._network.inputs.checked(inputs)
        outputs = self._network.outputs(last_layers, aux_output)
        if any(map(_has_tensors, given.values())):
            tensors = {name: as_own(value, self.device) for name, value in given.items()}
            return self._inference.run(tensors, self.tensor_map, outputs, self.device)
        return self._inference.run_on_arrays(given, self.tensor_map, outputs, self.device)


class SingaBackend(Backend):
    @classmethod
    def prepare(
        cls, model: ModelProto | str | os.PathLike[str], device: str | Device = "CPU", **_: Any
    ) -> SingaRep:
        """`device` is a Device, "CPU", "CUDA" or "CUDA:n"."""
        return SingaRep(as_model(model), _device(device))

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **_: Any) -> bool:
        try:
            parse_model(model)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        gpu = _GPU_NAME.fullmatch(device.upper())
        return int(gpu[1] or 0) < get_num_gpus() if gpu else device.upper() == "CPU"

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: Any = "CPU", **_: Any) -> Any:
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: Any = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> Any:
        """`inputs` are for those of the node that have names. `opset_version` may be given."""
        names = [name for name in node.input if name]
        if isinstance(inputs, list | tuple) and len(inputs) == len(names):
            inputs = dict(zip(names, inputs, strict=True))
        given, wanted = (
            [helper.make_value_info(name, TypeProto()) for name in dict.fromkeys(each) if name]
            for each in (node.input, node.output)
        )
        opset = options.get("opset_version", 1 if node.domain else defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, given, wanted),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.run_model(model, inputs, device)


def _device(name: str | Device) -> Device:
    if isinstance(name, Device):
        return name
    if gpu := _GPU_NAME.fullmatch(str(name).upper()):
        return create_cuda_gpu_on(int(gpu[1] or 0))
    if str(name).upper() != "CPU":
        raise ValueError(f'the device must be a Device, "CPU", "CUDA" or "CUDA:n", not {name!r}')
    return cpu


def _has_tensors(value: Any) -> bool:
    return any(map(_has_tensors, value)) if isinstance(value, list) else isinstance(value, Tensor)
