"""The emulated `fla_npu` and `flash_attn_npu_3` equal dense references, and keep their limits."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from ascend_spec.emulator.device.work import DeviceError
from tests.emulator.test_recurrent_ops import CHANNELS, SIZE, Convolution, dense_rule, ints, rows

pytestmark = pytest.mark.emulated

FLA, FLASH = torch.ops.fla_npu, torch.ops.flash_attn_npu
BLOCK, HEAD = 128, 64


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def decode(layer, x, slot, accepted, widest=4):
    lists = {"conv_state_indices": ints(slot), "query_start_loc": ints(0, len(x))}
    how = {"num_accepted_tokens": ints(accepted), "max_query_len": widest, "activation": "silu"}
    out = torch.full_like(x, torch.nan).npu()
    FLA.causal_conv1d_update(x.npu(), layer.states, layer.weight.npu(), **lists, **how, out=out)
    return out.cpu()


def test_a_narrow_step_convolves_on_from_a_wide_ones_accepted_rows():
    layer, x = Convolution(), torch.randn(10, CHANNELS)
    lists = {"query_start_loc": ints(0, 5), "cache_indices": ints(1), "has_initial_state": ints(0)}
    prompt = FLA.causal_conv1d_fn(
        x[:5].npu(), layer.weight.npu(), None, conv_states=layer.states, **lists
    )
    found = [prompt.cpu(), decode(layer, x[5:9], 1, 1)[:3], decode(layer, x[9:], 1, 3)]
    torch.testing.assert_close(torch.cat(found), layer.dense(torch.cat([x[:8], x[9:]])))


def test_the_convolution_skips_the_null_block_and_holds_to_its_width():
    layer, x = Convolution(), torch.randn(4, CHANNELS)
    assert decode(layer, x, 0, 1).isnan().all()
    with pytest.raises(DeviceError, match="more rows than max_query_len"):
        decode(layer, x, 1, 1, widest=3)


def test_a_narrow_step_recurs_on_from_a_wide_ones_accepted_rows():
    inputs, states = rows(5), torch.randn(5, 4, SIZE, SIZE)
    on_device, slots = states.npu(), ints([1, 2, 3, 4])

    def step(own, accepted):
        part = {name: x[own].npu() for name, x in inputs.items()}
        lists = {"actual_seq_lengths": ints(0, len(part["g"])), "ssm_state_indices": slots}
        return FLA.recurrent_gated_delta_rule(
            **part, **lists, state=on_device, scale=SIZE**-0.5, num_accepted_tokens=ints(accepted)
        ).cpu()

    step(slice(4), 1)
    wanted, _ = dense_rule({name: x[[0, 1, 2, 4]] for name, x in inputs.items()}, states[1])
    torch.testing.assert_close(step(slice(4, 5), 3), wanted[-1:])


def test_whole_prompts_go_through_the_delta_rule():
    inputs, state = rows(70), torch.randn(1, 4, SIZE, SIZE)
    halves = inputs | {name: inputs[name].half() for name in ("query", "key", "value")}

    def run(chunks):
        lists = {"cu_seqlens": [0, 70], "chunk_indices": chunks, "initial_state": state.npu()}
        how = {"layout": "BSND", "output_final_state": True, "state_v_first": True}
        own = [x[None].npu() for x in halves.values()]
        return FLA.chunk_gated_delta_rule_fwd(*own, **lists, **how, scale=SIZE**-0.5)

    found = [x.cpu()[0].float() for x in run([0, 0, 0, 1])]
    torch.testing.assert_close(found, list(dense_rule(inputs, state[0])), atol=0.01, rtol=0)
    with pytest.raises(DeviceError, match="must list every chunk"):
        run([0, 0])


def test_flash_attention_reads_lengths_on_the_device_and_refuses_a_stale_plan():
    query, (keys, values) = torch.randn(3, 2, HEAD), torch.randn(2, 2, BLOCK, 1, HEAD)
    query, keys, values = (x.bfloat16() for x in (query, keys, values))
    shared = {"cache_seqlens": ints(130), "cu_seqlens_q": ints(0, 3), "max_seqlen_q": 3}
    sizes = {"num_heads_q": 2, "num_heads_kv": 1, "headdim": HEAD, "page_size": BLOCK}
    plan = FLASH.get_scheduler_metadata(
        **shared, **sizes, batch_size=1, max_seqlen_k=2 * BLOCK, qkv_dtype=torch.bfloat16
    )

    def attend():
        how = {"page_table": ints([1, 0]), "softmax_scale": HEAD**-0.5, "scheduler_metadata": plan}
        tensors = (x.npu() for x in (query, keys, values))
        return FLASH.flash_attn_with_kvcache(*tensors, **shared, **how).cpu()

    whole = [x.flip(0).flatten(0, 2)[None, :130].float() for x in (keys, values)]
    wanted = scaled_dot_product_attention(query.float(), *whole)
    torch.testing.assert_close(attend().float(), wanted, atol=0.02, rtol=0)
    shared["cache_seqlens"].add_(1)
    with pytest.raises(DeviceError, match="made for other lengths"):
        attend()
