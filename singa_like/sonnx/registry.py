"""The table of translators, each of which writes one ONNX operator in this library's functions.

A translator takes the node's inputs by position, with None for one that is left out, and its
attributes by name, with the defaults of the operator's schema. It gives one result or a tuple.
Inputs are Tensors, apart from the `static` ones; a sequence is a list of them. A result that is an
array counts as known before the model runs. These parameters are filled in if it has them:

| Parameter | Value |
|---|---|
| `outputs` | For each output of the node, whether it has a name. One that has none may be None. |
| `version` | The opset in which the node's schema was last changed |

The translator of a function operator may give NotImplemented, to use onnx's body for that case.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Kind: TypeAlias = Literal["pure", "random", "raw"]


class Translator(NamedTuple):
    function: Callable[..., Any]
    since: int
    parameters: frozenset[str]
    takes_any_attribute: bool
    static: frozenset[int]
    if_known: frozenset[int]
    kind: Kind
    refusal: Callable[..., str | None] | None


_translators: dict[tuple[str, str], list[Translator]] = defaultdict(list)


def operator(
    name: str,
    since: int = 1,
    *,
    domain: str = "",
    static: str = "",
    if_known: str = "",
    kind: Kind = "pure",
    refusal: Callable[..., str | None] | None = None,
) -> Callable[[F], F]:
    """Registers a translator for the opsets from `since` until that of the next one.

    `static` names the inputs that decide shapes or act as attributes. They come as NumPy arrays,
    which costs a flush if they depend on the model's inputs. Those in `if_known` come as arrays
    only if that costs nothing. A "pure" operator whose inputs are all known is folded; a "random"
    one never is. A "raw" one gets its inputs as they are, and its subgraphs as functions of such
    values. `refusal` takes the attributes, and says what about them is not supported.
    """

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters
        arrays = [frozenset(map([*parameters].index, each.split())) for each in (static, if_known)]
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        new = Translator(
            function, since, frozenset(parameters), takes_any, arrays[0], arrays[1], kind, refusal
        )
        _translators[domain, name].append(new)
        return function

    return register


def translator_for(domain: str, name: str, opset: int) -> Translator | None:
    older = [each for each in _translators.get((domain, name), ()) if each.since <= opset]
    return max(older, key=lambda each: each.since, default=None)
