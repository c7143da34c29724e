"""The translators, one file for each family. `sonnx.registry` says how they are called."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
