"""The engines that the contract is held on. Each module here has `ROWS`, for one kind of model.

`make test` gives each row's engine the tests that the row names, and `make test-slow` the rest.
"""

import importlib
import pkgutil

ROWS = {}
for _module in pkgutil.iter_modules(__path__):
    ROWS |= importlib.import_module(f"{__name__}.{_module.name}").ROWS
