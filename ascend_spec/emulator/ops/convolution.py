"""torch's convolution, with which an encoder embeds patches.

It never reaches a device's fallback: torch expects each device to bring its own.
"""

from functools import partial

import torch

from ascend_spec.emulator.device.dispatch import fallback

_aten = torch.library.Library("aten", "IMPL")
_aten.impl("convolution", partial(fallback, torch.ops.aten.convolution.default), "PrivateUse1")
