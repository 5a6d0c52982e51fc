"""The engines that the contract is held on. Each module here has `ROWS`, for one kind of model
on 0.23. runner_v2.py has those of 0.35.

`make test` gives each row's engine the tests that the row names, and `make test-slow` the rest.
"""

import importlib
import pkgutil

from tests.harness.engine import RUNNER_V2

BY_RELEASE = {"0.23.0": {}, "0.35.0": {}}
for _module in pkgutil.iter_modules(__path__):
    _own = importlib.import_module(f"{__name__}.{_module.name}")
    BY_RELEASE["0.35.0" if _module.name == "runner_v2" else "0.23.0"] |= getattr(_own, "ROWS", {})
ROWS = BY_RELEASE["0.35.0" if RUNNER_V2 else "0.23.0"]
