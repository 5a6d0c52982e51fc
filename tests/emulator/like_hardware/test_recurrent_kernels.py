"""The host's Triton kernels for recurrent layers give what the default mode's stand-ins give."""

from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from vllm.forward_context import override_forward_context
from vllm_ascend.ops import gdn, gdn_attn_builder, layernorm
from vllm_ascend.ops.triton import batch_memcpy, triton_utils
from vllm_ascend.ops.triton.fla import chunk
from vllm_ascend.ops.triton.mamba import postprocess
from vllm_ascend.worker import utils

from ascend_spec.emulator.host_shims import recurrent_layers, state_copies

triton_utils.init_device_properties_triton()
HEAD = 128


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape):
    return torch.randn(shape).bfloat16().npu()


def assert_alike(ours, theirs, atol=0.0):
    for one, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(one.cpu(), other.cpu(), atol=atol, rtol=atol)


@pytest.mark.parametrize(
    "starts", [(0, 67), pytest.param((0, 1, 131, 140), marks=pytest.mark.slow)]
)
def test_the_delta_rule_in_chunks(starts):
    """This holds the two chunked CANN ops too."""
    rows, heads = starts[-1], len(starts) // 2
    inputs = {
        "q": random(1, rows, 1, HEAD),
        "k": random(1, rows, 1, HEAD),
        "v": random(1, rows, heads, HEAD),
        "g": (-torch.rand(1, rows, heads) / 30).npu(),
        "beta": random(1, rows, heads).sigmoid(),
        "initial_state": random(len(starts) - 1, heads, HEAD, HEAD).float(),
        "cu_seqlens": torch.tensor(starts, dtype=torch.int32).npu(),
    }
    model = SimpleNamespace(hf_text_config=SimpleNamespace(linear_num_value_heads=heads))
    ranks = SimpleNamespace(tensor_parallel_size=1, world_size=1)
    builder = SimpleNamespace(
        vllm_config=SimpleNamespace(model_config=model, parallel_config=ranks)
    )
    lists = gdn_attn_builder._build_non_spec_chunked_prefill_metadata(
        builder, torch.tensor(starts), "npu"
    )
    with (
        override_forward_context(SimpleNamespace(attn_metadata=None)),
        patch.object(chunk, "get_pcp_group", lambda: ranks),
    ):
        output, states = gdn.chunk_gated_delta_rule(
            **inputs, output_final_state=True, use_qk_l2norm_in_kernel=True, prebuilt_meta=lists
        )
    expected, expected_states = recurrent_layers.chunk_gated_delta_rule(**inputs)
    assert_alike([output], [expected], atol=0.004)
    assert_alike([states], [expected_states], atol=0.02)


def test_the_split_and_the_norms():
    split = (random(3, 12 * HEAD), random(3, 8), 2, 4, HEAD, HEAD)
    assert_alike(
        gdn.fused_qkvzba_split_reshape_cat(*split),
        recurrent_layers.fused_qkvzba_split_reshape_cat(*split),
    )
    x = random(5, HEAD)
    assert_alike([gdn.l2norm_fwd(x)], [recurrent_layers.l2norm_fwd(x)], atol=0.004)
    norm = (x, random(HEAD), None, 1e-6)
    kind = {"z": random(5, HEAD), "group_size": None, "norm_before_gate": True, "is_rms_norm": True}
    assert_alike(
        layernorm.layer_norm_fwd_npu(*norm, **kind)[:1],
        recurrent_layers.layer_norm_fwd_npu(*norm, **kind)[:1],
        atol=0.01,
    )


def on_device(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype).npu()


def copy(kernel, inputs, states):
    source, target, size = states[2].data_ptr(), states[5].data_ptr(), states[0].nbytes
    kernel[(1,)](on_device(source), on_device(target), on_device(size), BLOCK_SIZE=16)


def clear(kernel, inputs, states):
    sizes = {"N_SEGS": 1, "PAGE_SIZE_EL": states[0].nbytes // 4, "BLOCK_SIZE": 4, "GRID_SIZE": 1}
    kernel[(1,)](on_device(states.data_ptr()), on_device(1, 4), 2, **sizes)


def save_at_block_edges(kernel, inputs, states):
    """Blocks have 8 tokens. The requests fill one exactly, pass its end, and stop short of it."""
    table = torch.arange(15, dtype=torch.int32).flip(0).view(3, 5).contiguous().npu()
    accepted, columns, computed = (4, 3, 2), (0, 1, 1), (4, 6, 5)
    requests = [
        on_device(*x, dtype=torch.int32) for x in (accepted, columns, [4] * 3, computed, [3] * 3)
    ]
    layout = [
        (x.data_ptr(), x[0].nbytes, 2, x.shape[-1], x.ndim // 3 * 6, 0) for x in (inputs, states)
    ]
    counts = requests[0].clone()
    kernel[(3, 2)](
        *requests,
        on_device(table.data_ptr()),
        5,
        *(on_device(*column) for column in zip(*layout, strict=True)),
        counts,
        3,
        block_size=8,
        COPY_BLOCK_SIZE=16,
    )
    assert counts.tolist() == [1, 3, 2]


@pytest.mark.parametrize(
    ("launch", "hosts", "stand_in"),
    [
        (copy, batch_memcpy.batch_memcpy_kernel, state_copies.batch_memcpy),
        (clear, utils._zero_kv_blocks_kernel, state_copies.zero_kv_blocks),
        (
            save_at_block_edges,
            postprocess.postprocess_mamba_fused_kernel,
            state_copies.postprocess_mamba,
        ),
    ],
)
def test_the_kernels_that_take_raw_addresses(launch, hosts, stand_in):
    before = random(15, 6, 8), random(15, 32)
    ours, theirs = ([x.clone() for x in before] for _ in range(2))
    launch(state_copies._Kernel(stand_in), *ours)
    launch(hosts, *theirs)
    assert_alike(ours, theirs)
    assert not torch.equal(ours[1].cpu(), before[1].cpu())
