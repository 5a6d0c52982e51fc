"""speculators' trainer needs a card, and enters autocast, for which the emulator has no rules."""

import runpy

import torch

if __name__ == "__main__":
    no_casts = torch.library.Library("_", "IMPL")
    no_casts.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    runpy.run_module("speculators", run_name="__main__")
