"""A pipeline's earlier stages attend to the keys of rejected drafts, and the output is wrong.

Attention takes its lengths from the CPU. Only the stage that drafts fetches the accepted counts,
unless the model is one of four that the runner lists.
"""

from vllm.config import VllmConfig

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.v2 import support
from ascend_spec.hosts.v2.host_types import Runner

RELIES_ON = (
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner._update_seq_lens_cpu",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner.postprocess_num_computed_tokens",
    "vllm_ascend.worker.v2.model_runner:early_num_computed_tokens_copy",
)


def is_needed(config: VllmConfig) -> bool:
    return config.parallel_config.pipeline_parallel_size > 1 and traits.speculates(config)


def apply_to_runner(runner: Runner) -> None:
    backends = {group.backend for groups in runner.attn_groups for group in groups}
    names = {".".join(backend.full_cls_name()) for backend in backends}
    if runner.vllm_config.num_scheduled_spec_tokens and not names.isdisjoint(support.OUR_BACKENDS):
        runner.sync_spec_pp_cpu_counts = True
