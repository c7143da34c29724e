"""Matrix products through cuBLASLt, which unlike CuPy's `matmul` can be captured in a graph."""

import weakref
from typing import Any

import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas, cublasLt

from singa_like.backends.cuda.calls import Matmul, Matrix, Routine
from singa_like.ir.types import FLOAT32, FLOAT64, INT32

_TYPES = {
    "float16": CudaDataType.CUDA_R_16F,
    "bfloat16": CudaDataType.CUDA_R_16BF,
    "float32": CudaDataType.CUDA_R_32F,
    "float64": CudaDataType.CUDA_R_64F,
}
_MOST_WORKSPACE_BYTES = 32 << 20
_NOT_SUPPORTED = 15


class Cublas:
    def __init__(self) -> None:
        self._handle = cublasLt.create()

    def prepare(self, call: Matmul) -> Routine | None:
        product = _Product(self._handle, call)
        return (
            Routine(product.start, product.workspace_bytes) if product.choose_algorithm() else None
        )


class _Product:
    def __init__(self, handle: int, call: Matmul) -> None:
        self._handle, self._call = handle, call
        scale = FLOAT64 if call.dtype == FLOAT64 else FLOAT32
        compute = "64F" if scale == FLOAT64 else "32F_FAST_TF32" if call.allows_tf32 else "32F"
        self._one, self._zero = np.ones(1, scale), np.zeros(1, scale)
        self._choice = cublasLt.MatmulHeuristicResult(1)
        self.workspace_bytes = 0

        self._operation = cublasLt.matmul_desc_create(
            cublas.ComputeType[f"COMPUTE_{compute}"], _TYPES[scale.name]
        )
        self._own(cublasLt.matmul_desc_destroy, self._operation)
        self._set(
            TRANSA=cublas.Operation.T if call.a.is_transposed else cublas.Operation.N,
            TRANSB=cublas.Operation.T if call.b.is_transposed else cublas.Operation.N,
            EPILOGUE=cublasLt.Epilogue.BIAS if call.has_bias else cublasLt.Epilogue.DEFAULT,
        )
        self._layouts = [*map(self._layout, (call.a, call.b, call.d))]

    def choose_algorithm(self) -> bool:
        """The heuristic's first choice. Timing others would let results differ between runs."""
        (a, b, d), count = self._layouts, np.zeros(1, INT32)
        alignments = zip("ABCD", (*self._call.alignments, self._call.alignments[-1]), strict=True)
        preference = cublasLt.matmul_preference_create()
        self._own(cublasLt.matmul_preference_destroy, preference)
        _set_attributes(
            cublasLt.matmul_preference_set_attribute,
            cublasLt.get_matmul_preference_attribute_dtype,
            cublasLt.MatmulPreferenceAttribute,
            preference,
            MAX_WORKSPACE_BYTES=_MOST_WORKSPACE_BYTES,
            # The other ways to add up a split product round its parts, or use atomics.
            REDUCTION_SCHEME_MASK=cublasLt.ReductionScheme.COMPUTE_TYPE,
            **{f"MIN_ALIGNMENT_{name}_BYTES": nbytes for name, nbytes in alignments},
        )
        if self._call.has_bias:  # The heuristic looks at its alignment.
            self._set(BIAS_POINTER=16)
        try:
            cublasLt.matmul_algo_get_heuristic(
                *(self._handle, self._operation, a, b, d, d, preference),
                *(1, self._choice.ptr, count.ctypes.data),
            )
        except cublasLt.cuBLASLtError as error:
            if error.status != _NOT_SUPPORTED:
                raise
        self.workspace_bytes = int(self._choice.workspace_size) if count[0] else 0
        return bool(count[0])

    def start(self, addresses: list[int], stream: int) -> None:
        (a, b, *bias, d, workspace), (a_layout, b_layout, d_layout) = addresses, self._layouts
        if bias:
            self._set(BIAS_POINTER=bias[0])
        cublasLt.matmul(
            *(self._handle, self._operation),
            *(self._one.ctypes.data, a, a_layout, b, b_layout),
            *(self._zero.ctypes.data, d, d_layout, d, d_layout),
            # A heuristic's result starts with its algorithm.
            *(self._choice.ptr, workspace, self.workspace_bytes, stream),
        )

    def _layout(self, matrix: Matrix) -> int:
        layout: int = cublasLt.matrix_layout_create(_TYPES[self._call.dtype.name], *matrix[:3])
        self._own(cublasLt.matrix_layout_destroy, layout)
        if self._call.batch > 1:
            _set_attributes(
                cublasLt.matrix_layout_set_attribute,
                cublasLt.get_matrix_layout_attribute_dtype,
                cublasLt.MatrixLayoutAttribute,
                layout,
                BATCH_COUNT=self._call.batch,
                STRIDED_BATCH_OFFSET=matrix.batch_stride,
            )
        return layout

    def _set(self, **values: int) -> None:
        _set_attributes(
            cublasLt.matmul_desc_set_attribute,
            cublasLt.get_matmul_desc_attribute_dtype,
            cublasLt.MatmulDescAttribute,
            self._operation,
            **values,
        )

    def _own(self, destroy: Any, descriptor: int) -> None:
        weakref.finalize(self, destroy, descriptor).atexit = False


def _set_attributes(setter: Any, dtype_of: Any, names: Any, descriptor: int, **values: int) -> None:
    for name, value in values.items():
        buffer = np.array(int(value), dtype_of(names[name]))
        setter(descriptor, names[name], buffer.ctypes.data, buffer.nbytes)
