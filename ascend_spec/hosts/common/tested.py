"""Which launches the engine tests cover. `make support-table` writes tested.json from them."""

import json
from pathlib import Path

from vllm.config import VllmConfig

from ascend_spec.hosts.common import adapter, pair

TABLE = Path(__file__).with_name("tested.json")  # by release, then "method model_type": features


def covers(config: VllmConfig) -> bool:
    """Whether each feature of the launch is tested with its kind of pair, though maybe alone."""
    kind = f"{config.speculative_config.method} {pair.stored_model_type(config.model_config)}"
    known = json.loads(TABLE.read_bytes())[adapter.release()].get(kind, ())
    return _features(config) <= set(known)


def _features(config: VllmConfig) -> set[str]:
    """By the columns of docs/support.md."""
    from vllm_ascend.utils import enable_sp

    parallel = config.parallel_config
    used = {
        "TP": parallel.tensor_parallel_size > 1,
        "DP, EP": parallel.data_parallel_size > 1 and config.model_config.is_moe,
        "FlashComm": enable_sp(config),
        "PCP": parallel.prefill_context_parallel_size > 1,
        "DCP": parallel.decode_context_parallel_size > 1,
        "PP": parallel.pipeline_parallel_size > 1,
        "Quantised": config.model_config.quantization,
        "KV transfer": config.kv_transfer_config,
    }
    return {name for name, applies in used.items() if applies} or {"One card"}
