"""Without Triton, the sampler applies one penalty a request to logits that have one row a draft."""

from typing import Any

from vllm.triton_utils import HAS_TRITON
from vllm.v1.sample.rejection_sampler import RejectionSampler


def apply_to_runner(runner: Any) -> None:
    if not HAS_TRITON:
        runner.rejection_sampler.apply_penalties = RejectionSampler.apply_penalties
