"""`ascend-spec requirements`: what the emulated NPU needs, as a file for pip."""

from argparse import Namespace

from ascend_spec.emulator import launcher
from ascend_spec.tools.output import Outcome


def run(args: Namespace) -> Outcome:
    return Outcome(True, launcher.requirements(args.host).rstrip("\n"), {})
