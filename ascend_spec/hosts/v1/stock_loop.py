"""What the plugin adds around this host's own drafter, or to a runner with none."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from vllm.forward_context import BatchDescriptor

from ascend_spec.core.stats import DraftStats
from ascend_spec.hosts.common import fixing, pair
from ascend_spec.hosts.common.loading import load_watched
from ascend_spec.hosts.common.wrapping import around, then
from ascend_spec.hosts.v1.host_types import Runner


def surround(runner: Runner) -> DraftStats:
    """Our own proposer applies the fixes itself, between the steps of its set-up."""
    then(runner, "load_model", partial(fixing.apply_to_models, runner))
    then(runner, "initialize_kv_cache", partial(fixing.apply_to_runner, runner))
    stats = DraftStats()
    if runner.drafter is None:
        return stats
    if pair.is_known(runner.vllm_config):
        around(runner.drafter, "load_model", partial(_load, runner))
    updates: list[None] = []  # the stock drafter updates attention after each replay
    if hasattr(runner.drafter, "_update_full_graph_params"):
        then(runner.drafter, "_update_full_graph_params", lambda: updates.append(None))
    around(runner, "propose_draft_token_ids", partial(_count, stats, updates))
    return stats


def _load(runner: Runner, stock: Callable[[nn.Module], Any], target: nn.Module) -> None:
    load_watched(runner.vllm_config, lambda: stock(target) or runner.drafter.model, target)


def _count(
    stats: DraftStats, updates: list[None], stock: Callable[..., object], *step: BatchDescriptor
) -> object:
    start = time.perf_counter()
    updates.clear()
    drafts = stock(*step)
    if updates:
        stats.replays_by_size[step[-1].num_tokens] += 1
    else:
        stats.eager_steps += 1
    stats.host_seconds += time.perf_counter() - start
    return drafts
