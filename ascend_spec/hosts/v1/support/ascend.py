"""vllm-ascend's own settings, and those with which the host's samplers stay."""

import os
from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common.support import Rule
from ascend_spec.hosts.v1.verifier.refusals import verifier_limits


def limits(config: VllmConfig) -> Iterator[Rule]:
    from vllm_ascend.ascend_config import get_ascend_config

    ascend = get_ascend_config()
    yield from verifier_limits(config)
    yield os.environ.get("ENPU_ENABLE", "").lower() == "true", "ENPU_ENABLE=true"
    yield ascend.xlite_graph_config.enabled, "xlite_graph_config"
    yield ascend.enable_flashcomm2_parallel_size, "FlashComm2"
    yield config.compilation_config.pass_config.enable_sp, "sequence parallelism"
    for part in ("embedding", "oproj", "mlp"):
        name = f"{part}_tensor_parallel_size"
        yield getattr(ascend.finegrained_tp_config, name), name
