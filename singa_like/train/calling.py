"""How a batch's fields reach a model, by whichever of its protocols it has."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from singa_like.layer import Layer
from singa_like.tensor import Tensor

Loss: TypeAlias = Callable[..., Tensor]
Fields: TypeAlias = Sequence[Tensor]

_TARGET_NAMES = ("labels", "responses")


class Caller:
    """`forward` gets as many of the first fields as it requires, and any that it names as options.

    The others are the targets. If there are none, the first field is.
    """

    def __init__(self, model: Layer, fields: Sequence[str], loss: Loss | None = None) -> None:
        self.model, self.loss = model, loss or getattr(model, "loss", None)
        self._has_own_loss = loss is None
        self._has_own_step = hasattr(model, "train_one_batch")
        self._has_own_update = hasattr(model, "optim")
        kinds = inspect.Parameter
        parameters = inspect.signature(model.forward).parameters
        if all(p.kind is not kinds.VAR_POSITIONAL for p in parameters.values()):
            positional = [p for p in parameters.values() if p.kind <= kinds.POSITIONAL_OR_KEYWORD]
            self._count = sum(p.default is p.empty for p in positional)
        elif (count := _onnx_input_count(model)) is not None:
            self._count = count
        else:
            self._count = sum(name not in _TARGET_NAMES for name in fields)
        others = list(enumerate(fields))[self._count :]
        self._options = {n: at for at, n in others if n in parameters and n not in _TARGET_NAMES}
        self._targets = [at for at, name in others if name not in self._options] or [0]

    def require_trainable(self) -> None:
        can_update = self._has_own_update or getattr(self.model, "optimizer", None) is not None
        if not self._has_own_step and (self.loss is None or not can_update):
            lack = "no loss: pass loss=" if can_update else "no optimizer: call set_optimizer"
            raise TypeError(
                f"fit: this {type(self.model).__name__} has no train_one_batch, and {lack}"
            )

    def target(self, batch: Fields) -> Tensor:
        """The one that metrics are given."""
        return batch[self._targets[0]]

    def forward(self, batch: Fields) -> Any:
        options = {name: batch[at] for name, at in self._options.items()}
        return self.model(*batch[: self._count], **options)

    def judge(self, batch: Fields) -> tuple[Tensor | None, Tensor | None]:
        """The output for metrics, and the loss if there is a way to find it."""
        output = self.forward(batch)
        if not self._has_own_loss and isinstance(output, list) and len(output) == 1:
            (output,) = output  # As an ONNX model gives it.
        loss = self.loss and self.loss(output, *[batch[at] for at in self._targets])
        return _first(output), loss

    def train(self, batch: Fields, *, keeps_output: bool) -> tuple[Tensor | None, Tensor]:
        model: Any = self.model
        if self._has_own_step:
            result = model.train_one_batch(*batch)
            *outputs, loss = result if isinstance(result, tuple | list) and result else (result,)
            if not isinstance(loss, Tensor) or loss.size() != 1:
                raise TypeError(
                    "fit: train_one_batch must return the loss, or the output and then the loss; "
                    f"it gave {loss._type if isinstance(loss, Tensor) else type(loss).__name__}"
                )
            output = _first(outputs[0]) if outputs else None
            # One number for a whole batch is another loss, as a GAN has.
            is_loss = output is not None and output.size() == 1 < self.target(batch).size()
            return None if is_loss else output, loss
        output, loss = self.judge(batch)
        assert loss is not None
        # An output that nothing holds at the flush needs no memory of its own.
        output = output if keeps_output else None
        (model.optim if self._has_own_update else model.optimizer)(loss)
        return output, loss


@contextmanager
def in_mode(model: Layer, *, training: bool) -> Iterator[None]:
    before, own = model.training, model._mode
    model.training = training
    try:
        yield
    finally:
        model.training = before
        model._mode = own


def parts_of(output: Any) -> list[Any]:
    if isinstance(output, Mapping):
        return list(output.values())
    return list(output) if isinstance(output, tuple | list) else [output]


def _onnx_input_count(model: Any) -> int | None:
    # The package needs an extra, and no model can be of its class before it is imported.
    onnx = sys.modules.get("singa_like.sonnx.model")
    is_imported = onnx and isinstance(model, onnx.SONNXModel)
    return len(model._network.inputs.required) if is_imported else None


def _first(output: Any) -> Tensor | None:
    first = next(iter(parts_of(output)), None)
    return first if isinstance(first, Tensor) else None
