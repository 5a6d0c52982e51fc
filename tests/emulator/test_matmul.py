"""The device's own routes for matrix products equal torch's, and leave other cases to it."""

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


@pytest.mark.parametrize("rows", [4, 5, 64])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_product_is_rounded_once(rows, dtype):
    """Small whole numbers, whose sums float32 holds exactly and a half does not."""
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randint(9, (n, 576), generator=generator) for n in (rows, 24))
    product = linear(x.to(dtype).npu(), weight.to(dtype).npu()).cpu()
    torch.testing.assert_close(product, linear(x, weight).to(dtype), atol=0, rtol=0)


def test_a_product_of_mixed_types_is_an_error():
    x = torch.ones(8, 8, device="npu")
    with pytest.raises(RuntimeError, match="dtype"):
        torch.mm(x.bfloat16(), x.half()).cpu()
