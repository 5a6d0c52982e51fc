"""Targets that have recurrent layers."""

from collections.abc import Iterator

import torch
from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.support import Rule

_RECURRENT = "a target with recurrent layers"
_WIDTH_THAT_ROLLS_BACK = 4


def limits(config: VllmConfig) -> Iterator[Rule]:
    method = config.speculative_config.method
    # The states lie over the draft's keys, and our drafter counts on their fitting.
    yield traits.has_states(config) and method != "mtp", f"the method {method} on {_RECURRENT}"
    yield (
        traits.has_delta_states(config) and _transfers_mid_answer(config),
        f"a KV pool, KV offloading, or a KV connector with prefix caching, on {_RECURRENT}",
    )


def refusals(config: VllmConfig) -> Iterator[Rule]:
    if not traits.has_delta_states(config):
        return
    model = config.model_config
    yield from _state_rules(config)
    if not traits.speculates(config):
        return
    yield (
        (width := model.hf_text_config.linear_conv_kernel_dim) != _WIDTH_THAT_ROLLS_BACK,
        f"linear_conv_kernel_dim={width}: the NPU can undo rejected drafts only at a width of "
        f"{_WIDTH_THAT_ROLLS_BACK}",
    )


def _transfers_mid_answer(config: VllmConfig) -> bool:
    """Our drafter knows only a hand-over at the end of a prompt, before any draft is rejected."""
    transfer = config.kv_transfer_config
    return transfer is not None and (
        transfer.kv_role == "kv_both"
        or transfer.kv_connector == "MultiConnector"
        or config.cache_config.mamba_cache_mode != "none"
    )


def _state_rules(config: VllmConfig) -> Iterator[Rule]:
    """The checks of the ops npu_recurrent_gated_delta_rule and npu_causal_conv1d_custom."""
    from vllm.model_executor.layers.mamba.mamba_utils import (
        MambaStateDtypeCalculator,
        is_conv_state_dim_first,
    )

    model, cache = config.model_config, config.cache_config
    inputs, state = MambaStateDtypeCalculator.gated_delta_net_state_dtype(
        model.dtype, cache.mamba_cache_dtype, cache.mamba_ssm_cache_dtype
    )
    yield (
        torch.float16 in (model.dtype, state),
        f"float16 for {_RECURRENT} or for its states: the NPU's recurrent op needs bfloat16",
    )
    yield (
        inputs != model.dtype,
        f"--mamba-cache-dtype {cache.mamba_cache_dtype}: the NPU's convolution needs the model's "
        "type. For float32 states, use --mamba-ssm-cache-dtype",
    )
    yield (
        is_conv_state_dim_first(),
        "VLLM_SSM_CONV_STATE_LAYOUT=DS: the NPU's convolution needs the channels last",
    )
    fitting = _keys_in_a_state(config, state)
    yield (
        cache.block_size > fitting,
        f"--block-size {cache.block_size} on this target: its keys would overwrite other "
        f"requests' recurrent states, unless a block has {fitting} tokens. Leave it out",
    )


def _keys_in_a_state(config: VllmConfig, state: torch.dtype) -> int:
    """The host lays the states over the keys, and counts on each filling exactly one block."""
    model, parallel, text = (
        config.model_config,
        config.parallel_config,
        config.model_config.hf_text_config,
    )
    heads = text.linear_num_value_heads // parallel.tensor_parallel_size
    state_bytes = heads * text.linear_key_head_dim * text.linear_value_head_dim * state.itemsize
    key_bytes = model.get_num_kv_heads(parallel) * model.get_head_size() * model.dtype.itemsize
    return state_bytes // key_bytes
