"""The device's own kernel for a few rows equals torch's, and leaves other shapes to it."""

import pytest
import torch
from torch.nn.functional import linear


@pytest.mark.parametrize("rows", [1, 4, 7, 32, 33])
@pytest.mark.parametrize(("columns", "depth"), [(2, 8), (600, 576), (7, 16), (6, 12)])
def test_linear(rows, columns, depth):
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(n, depth, generator=generator) for n in (rows, columns))
    expected = linear(x.double(), weight.double()).float()
    for own in (weight.npu(), weight.T.contiguous().npu().T):
        torch.testing.assert_close(linear(x.npu(), own).cpu(), expected, atol=1e-4, rtol=0)
