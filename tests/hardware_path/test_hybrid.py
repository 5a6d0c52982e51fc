"""Hybrid targets under --like-hardware, where the host's own Triton kernels handle their states."""

import pytest

from tests.contract.rows.hybrid import Hybrid
from tests.hardware_path.test_compare import DECODE_ONLY, DEFAULT_MODE, compare

pytestmark = [pytest.mark.slow, pytest.mark.emulated, pytest.mark.usefixtures("like_hardware")]
CACHING = ["--enable-prefix-caching", "--max-num-batched-tokens", "128"]


@pytest.mark.parametrize(
    ("family", "flags"),
    [("qwen3_5", DEFAULT_MODE), ("qwen3_next", DECODE_ONLY + CACHING)],
    ids=["qwen3_5", "qwen3_next+prefix_caching"],
)
def test_drafts_equal_the_reference_within_rounding(tiny_pair, family, flags):
    setup = Hybrid(family=family, dtype="bfloat16")
    own = ["--method", "mtp", "--dtype", setup.dtype, "--max-model-len", str(setup.max_len)]
    assert compare(*tiny_pair(setup), *own, "--limit", "2", *flags)["holds"]
