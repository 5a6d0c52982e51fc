"""`ascend-spec build`: fills the cache entry that a launch will look for, and prints its folder."""

import os
from argparse import Namespace

from ascend_spec.observe.runs import CouldNotRun
from ascend_spec.tools.output import Outcome


def run(args: Namespace) -> Outcome:
    chip = args.soc_version or os.environ.get("SOC_VERSION")
    if not chip:
        raise CouldNotRun(
            "name the chip with --soc-version or SOC_VERSION: 910b for an Atlas A2, 910c for an A3."
        )
    # Importing torch would import torch_npu, and that needs the card's driver.
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    from ascend_spec.build import BuildError
    from ascend_spec.ops.library import build_library

    try:
        return Outcome(True, str(build_library(chip).parent), {})
    except BuildError as error:
        raise CouldNotRun(str(error)) from None
