"""The verify mask is changed in place from step to step, and must equal one written afresh."""

from types import SimpleNamespace

import numpy as np
import pytest

from ascend_spec.core.kv_layout import KVLayout
from ascend_spec.hosts.v1.fixes.parallel import verify_mask


@pytest.mark.parametrize("interleave", [1, 128])
def test_requests_grow_shrink_come_and_go(monkeypatch, interleave):
    layout, rng = KVLayout(128, world=3, rank=1, interleave=interleave), np.random.default_rng(0)
    mask = rng.random((5, 4, 900)) < 0.5
    manager = SimpleNamespace(dcp_mtp_attn_mask=SimpleNamespace(np=mask))
    monkeypatch.setattr(verify_mask, "kv_layout", lambda runner, group: layout)
    verify_mask.apply_to_runner(SimpleNamespace(pcp_manager=manager))
    own_tokens = np.flatnonzero(np.arange(2700) // interleave % 3 == 1)[:300]
    for _ in range(30):
        computed = rng.integers(800, size=rng.integers(1, 6))
        hidden = manager.generate_mtp_attention_mask_for_decode(computed.tolist(), None).numpy()
        queries = computed[:, None, None] + np.arange(4)[:, None]
        assert np.array_equal(hidden[..., :300], own_tokens > queries)
        assert hidden[..., 300:].all()
