"""Without Triton, the sampler applies one penalty a request to logits that have one row a draft."""

from vllm.triton_utils import HAS_TRITON
from vllm.v1.sample.rejection_sampler import RejectionSampler

from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.sample.rejection_sampler:AscendRejectionSampler.apply_penalties": "98f10c8e",
}


def apply_to_runner(runner: Runner) -> None:
    if not HAS_TRITON:
        runner.rejection_sampler.apply_penalties = RejectionSampler.apply_penalties
