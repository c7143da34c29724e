"""Convolution and attention through cuDNN's graph API."""

import os
from collections.abc import Sequence
from typing import Any

import cudnn
from cuda.pathfinder import load_nvidia_dynamic_lib

from singa_like.backends.cuda.calls import Attention, Convolution, Routine, Strided
from singa_like.ir.types import FLOAT32, FLOAT64, DType

_TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}
_MOST_CONVOLUTION_WORKSPACE_BYTES = 1 << 30
# Kernels that would not repeat bit for bit, or that round more than the dtypes say.
_REFUSED = ("NONDETERMINISTIC", "DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION")


class Dnn:
    def __init__(self) -> None:
        # cuDNN and its front end open these by their bare names, which finds no wheel's copy.
        for library in ("cudart", "nvrtc", "cublasLt"):
            load_nvidia_dynamic_lib(library)
        # Or else the front end takes any CUDA 12 runtime that the system has.
        os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", "libcudart.so.13")
        self._handle = cudnn.create_handle()

    def prepare(self, call: Convolution | Attention) -> Routine | None:
        dtype = call.operands[0].dtype
        compute = _type(FLOAT64 if dtype == FLOAT64 else FLOAT32)
        graph = cudnn.pygraph(
            io_data_type=_type(dtype),
            intermediate_data_type=compute,
            compute_data_type=compute,
            handle=self._handle,
        )
        refused = [getattr(cudnn.numerical_note, name) for name in _REFUSED]
        if isinstance(call, Convolution) and dtype == FLOAT32 and not call.allows_tf32:
            # Tensor cores take float32 as TF32, and no other note says so.
            refused.append(cudnn.numerical_note.TENSOR_CORE)
        tensors = (
            _convolution(graph, call) if isinstance(call, Convolution) else _attention(graph, call)
        )
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes(refused)
            # Attention has no limit, as its decomposition takes several times any workspace.
            if isinstance(call, Convolution):
                graph.deselect_workspace_greater_than(_MOST_CONVOLUTION_WORKSPACE_BYTES)
            graph.check_support()
            graph.build_plans()
        except cudnn.cudnnGraphNotSupportedError:
            return None

        def start(addresses: list[int], stream: int) -> None:
            cudnn.set_stream(handle=self._handle, stream=stream)
            graph.execute(dict(zip(tensors, addresses, strict=False)), addresses[-1], self._handle)

        return Routine(start, graph.get_workspace_size())


def _convolution(graph: Any, call: Convolution) -> list[Any]:
    given, window = _inputs(graph, call.operands[:2]), call.window
    before, after = zip(*window.padding, strict=True)
    geometry = {"pre_padding": before, "post_padding": after, "stride": window.stride}
    options = {name: list(n) for name, n in {**geometry, "dilation": window.dilation}.items()}
    if call.wanted == "result":
        result = graph.conv_fprop(image=given[0], weight=given[1], **options)
    elif call.wanted == "image":
        result = graph.conv_dgrad(loss=given[0], filter=given[1], **options)
    else:
        result = graph.conv_wgrad(image=given[0], loss=given[1], **options)
    return [*given, *_outputs([result], call.operands[2:])]


def _attention(graph: Any, call: Attention) -> list[Any]:
    given = _inputs(graph, call.operands[: 6 if call.is_gradient else 3])
    options = {"attn_scale": call.scale, "use_causal_mask": call.is_causal}
    options |= dict(zip(("q", "k", "v", "o", "dO", "stats"), given, strict=False))
    if call.is_gradient:
        results = graph.sdpa_backward(**options, use_deterministic_algorithm=True)
    else:
        results = graph.sdpa(**options, generate_stats=True)
    return [*given, *_outputs(results, call.operands[len(given) :])]


def _inputs(graph: Any, operands: Sequence[Strided]) -> list[Any]:
    return [
        graph.tensor(dim=list(shape), stride=list(strides), data_type=_type(dtype))
        for shape, strides, dtype in operands
    ]


def _outputs(tensors: Sequence[Any], operands: Sequence[Strided]) -> Sequence[Any]:
    for tensor, (shape, strides, dtype) in zip(tensors, operands, strict=True):
        tensor.set_output(True).set_dim(list(shape)).set_stride(list(strides))
        tensor.set_data_type(_type(dtype))
    return tensors


def _type(dtype: DType) -> Any:
    return getattr(cudnn.data_type, _TYPES[dtype.name])
