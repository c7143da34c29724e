"""Random operators. They draw from the device's generator, so `SetRandSeed` replaces `seed`."""

from collections.abc import Callable, Sequence
from typing import Any

from singa_like import autograd, tensor
from singa_like.device.device import cpu
from singa_like.sonnx.operators.common import refuses_type
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import cast, widened

_REFUSAL = refuses_type("dtype")


def _register(name: str, fill: Callable[..., Tensor]) -> None:
    @operator(name, kind="random", refusal=_REFUSAL)
    def of_shape(shape: Sequence[int], dtype: int, seed: float = 0, **parameters: float) -> Tensor:
        return fill(Tensor(shape, cpu, dtype_of(dtype)), **parameters)

    @operator(f"{name}Like", kind="random", refusal=_REFUSAL)
    def like(x: Tensor, dtype: int = 0, seed: float = 0, **parameters: float) -> Tensor:
        return fill(Tensor(x.shape, x.device, dtype_of(dtype) if dtype else x.dtype), **parameters)


_register("RandomNormal", lambda x, mean, scale: x.gaussian(mean, scale))
_register("RandomUniform", Tensor.uniform)


@operator("Bernoulli", kind="random", refusal=_REFUSAL)
def bernoulli(chances: Tensor, dtype: int = 0, seed: float = 0) -> Any:
    wide = widened(chances)
    draws = tensor.zeros_like(wide).uniform(0, 1)
    return cast(draws < wide, dtype_of(dtype) if dtype else chances.dtype)


@operator("Multinomial", kind="random", refusal=_REFUSAL)
def multinomial(logits: Tensor, dtype: int, sample_size: int, seed: float = 0) -> Any:
    """A draw's class is the number of classes whose cumulative probability it reaches."""
    if logits.ndim() != 2:
        raise ValueError(f"the input must be a matrix, not of shape {logits.shape}")
    totals = autograd.unsqueeze(tensor.cumsum(autograd.softmax(widened(logits.detach()))), 1)
    draws = Tensor((len(logits), sample_size, 1), logits.device, totals.dtype).uniform(0, 1)
    return cast((totals[..., :-1] <= draws * totals[..., -1:]).sum(-1), dtype_of(dtype))
