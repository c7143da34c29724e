"""Replaces functions of NVIDIA's packages, and checks each call against the real one."""

_MISMATCHES = (TypeError, OverflowError, ValueError, AttributeError)
_checked_forms = set()


def replace(patch, module, owner, names):
    """`owner` has a method for each of `names`, which are separated by spaces."""
    for name in names.split():
        patch.setattr(module, name, _checked(getattr(module, name), getattr(owner, name)))


def _checked(real, fake):
    def function(*args, **options):
        form = (fake.__name__, *map(type, args), *options)
        if form not in _checked_forms:
            try:
                real(*args, **options)
            except _MISMATCHES:
                raise
            except Exception:
                pass  # A binding converts its arguments, and only then finds that it has no driver.
            _checked_forms.add(form)
        return fake(*args, **options)

    return function
