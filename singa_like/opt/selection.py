"""Which parameters a step is to train."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from singa_like.distributed.job import shares_models
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import require_tensor

Parameters: TypeAlias = Tensor | Iterable[Tensor] | Mapping[str, Tensor]


def listed(params: Parameters) -> list[Tensor]:
    if isinstance(params, Tensor):
        return [params]
    chosen = list(params.values() if isinstance(params, Mapping) else params)
    require_tensor(*chosen)
    return chosen


def wanted_ids(params: Parameters | None) -> set[int] | None:
    """None stands for all."""
    return None if params is None else set(map(id, listed(params)))


def may_train_elsewhere(loss: Tensor) -> bool:
    """Whether other ranks may hold all the weights that `loss` depends on."""
    return loss.requires_grad and shares_models()


def nothing_to_update(optimizer: object, params: Parameters | None) -> RuntimeError:
    return RuntimeError(
        f"{type(optimizer).__name__}: the loss depends on no parameter"
        f"{'' if params is None else ' among params'}. Was it computed in evaluation mode, "
        "under no_grad(), or from detached values? A Tensor of your own needs stores_grad=True"
    )
