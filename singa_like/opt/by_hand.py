"""SINGA's collectives, for a program that exchanges its gradients itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from singa_like.distributed.sparse import start_sparse
from singa_like.distributed.sums import assign, start_sum, summable
from singa_like.distributed.transfers import Arrival, row_major_orders
from singa_like.ir.types import Array, DType, bfloat16
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import cast, require_tensor


@dataclass(eq=False)
class _Backlog:
    unsent: Array | None


class Collectives:
    """Each replaces Tensors by their sums over the ranks, once `wait` has been called."""

    def __init__(self) -> None:
        self._held: list[Tensor] = []
        self._on_wait: list[Callable[[], None]] = []

    def all_reduce(self, tensor: Tensor) -> None:
        self._sum([tensor], None)

    def all_reduce_half(self, tensor: Tensor) -> None:
        self._sum([tensor], bfloat16())

    def fused_all_reduce(self, tensors: Sequence[Tensor], send: bool = True) -> None:
        """Unless `send`, they are held to go with those of a later call."""
        self._sum(self._with_held(tensors, send=send), None)

    def fused_all_reduce_half(self, tensors: Sequence[Tensor], send: bool = True) -> None:
        self._sum(self._with_held(tensors, send=send), bfloat16())

    def sparsification(
        self, tensor: Tensor, accumulation: Tensor | None, spars: float, topK: bool
    ) -> None:
        self.fused_sparsification([tensor], accumulation, spars, topK)

    def fused_sparsification(
        self, tensors: Sequence[Tensor], accumulation: Tensor | None, spars: float, topK: bool
    ) -> None:
        """`accumulation` has an element for each of theirs. It is added, and gets the rest."""
        require_tensor(*tensors)
        require_sparsity(spars, is_share=topK)
        values, backlogs = summable(tensors), list[_Backlog]()
        ends = np.cumsum([t.size() for t in tensors])
        if accumulation is not None:
            if accumulation.size() != ends[-1]:
                raise ValueError(f"accumulation has {accumulation.size()} elements, not {ends[-1]}")
            parts = np.split(accumulation._read().flatten(), ends[:-1])
            backlogs = [_Backlog(a.reshape(t.shape)) for a, t in zip(parts, tensors, strict=True)]
        self._expect(
            tensors, start_sparse(values, row_major_orders(values), backlogs, spars, is_share=topK)
        )

        def keep_rest(target: Tensor) -> None:
            target.device.flush()
            rest = np.concatenate([np.ravel(b.unsent) for b in backlogs if b.unsent is not None])
            target.data.copy_from_numpy(rest.reshape(target.shape))

        if accumulation is not None:
            self._on_wait.append(lambda: keep_rest(accumulation))

    def wait(self) -> None:
        if self._held:
            raise RuntimeError("wait: some Tensors were fused with send=False, and never sent")
        while self._on_wait:
            self._on_wait.pop(0)()

    def _with_held(self, tensors: Sequence[Tensor], *, send: bool) -> Sequence[Tensor]:
        together = [*self._held, *tensors]
        self._held = [] if send else together
        return together if send else []

    def _sum(self, tensors: Sequence[Tensor], wire: DType | None) -> None:
        require_tensor(*tensors)
        for dtype in dict.fromkeys(t.dtype for t in tensors):
            if alike := [t for t in tensors if t.dtype == dtype and t.size()]:
                values = [cast(t.detach(), wire) for t in alike] if wire else summable(alike)
                self._expect(alike, start_sum(values, row_major_orders(alike)))

    def _expect(self, targets: Sequence[Tensor], arrival: Arrival) -> None:
        self._on_wait.append(lambda: assign(targets, arrival()))


def require_sparsity(spars: float, *, is_share: bool) -> None:
    if not (0 < spars <= 1 if is_share else spars >= 0):
        wanted = "a share above 0 and up to 1" if is_share else "a magnitude of at least 0"
        raise ValueError(f"spars must be {wanted}, not {spars}")
