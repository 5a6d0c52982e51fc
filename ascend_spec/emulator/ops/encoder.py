"""Those of torch's own ops that an image encoder needs, and that a device's fallback cannot run."""

from functools import partial

import torch

from ascend_spec.emulator.device.dispatch import fallback

_aten = torch.library.Library("aten", "IMPL")
# torch expects each device to bring its own, and never asks the fallback.
_aten.impl("convolution", partial(fallback, torch.ops.aten.convolution.default), "PrivateUse1")
# A view touches no memory, so the CPU's kernel serves.
for _view in (torch.ops.aten.view_as_complex.default, torch.ops.aten.view_as_real.default):
    _aten.impl(_view, partial(_view._op_dk, torch._C.DispatchKey.CPU), "PrivateUse1")
