"""Says where a function is, since SINGA divides them among `tensor`, `autograd` and the Tensor."""

import sys

from singa_like.tensor.tensor import Tensor


def not_in(module: str, name: str) -> AttributeError:
    """The error for a name that `module` lacks, with the places that do have it."""
    places = [
        f"{other}.{name}"
        for other in ("tensor", "autograd")
        if (package := sys.modules.get(f"singa_like.{other}"))
        and name in vars(package).get("__all__", ())
    ]
    if not name.startswith("_") and callable(getattr(Tensor, name, None)):
        places.append(f"the method Tensor.{name}")
    hint = f"; use {' or '.join(places)}" if places else ""
    return AttributeError(f"module {module!r} has no attribute {name!r}{hint}")
