"""The chip, and vllm-ascend's own settings."""

import os
from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.v1.support import Rule


def rules(config: VllmConfig) -> Iterator[Rule]:
    from vllm_ascend.ascend_config import get_ascend_config
    from vllm_ascend.utils import get_ascend_device_type

    ascend, chip = get_ascend_config(), get_ascend_device_type().name
    yield chip not in ("A2", "A3"), f"the {chip.strip('_')} chip: the kernels need an A2 or A3"
    yield os.environ.get("ENPU_ENABLE", "").lower() == "true", "ENPU_ENABLE=true"
    yield ascend.xlite_graph_config.enabled, "xlite_graph_config"
    yield ascend.enable_reduce_sample, "enable_reduce_sample"
    yield ascend.enable_flashcomm2_parallel_size, "FlashComm2"
    yield config.compilation_config.pass_config.enable_sp, "sequence parallelism"
    for part in ("embedding", "oproj", "mlp"):
        name = f"{part}_tensor_parallel_size"
        yield getattr(ascend.finegrained_tp_config, name), name
