"""Under async scheduling, penalties and bad words see placeholders where the drafts should be.

vLLM's own runner fills them in before it samples. vllm-ascend's does not.
"""

from collections.abc import Callable

from torch import Tensor
from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Runner

WRITTEN_FOR = {
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._sample": "25e3f6bd",
}


def apply_to_runner(runner: Runner) -> None:
    def with_real_drafts(
        stock: Callable[..., object], logits: Tensor, verified: SpecDecodeMetadata
    ) -> object:
        batch = runner.input_batch
        reads_history = batch.sampling_metadata.output_token_ids  # so the drafts were copied too
        if verified is not None and reads_history and (drafts := runner.take_draft_token_ids()):
            by_name = dict(zip(drafts.req_ids, drafts.draft_token_ids, strict=True))
            for name, slots in zip(batch.req_ids, batch.spec_token_ids, strict=False):
                if name in by_name and name in batch.prev_req_id_to_index:
                    slots[:] = by_name[name][: len(slots)]
        return stock(logits, verified)

    if runner.use_async_scheduling:
        around(runner, "_sample", with_real_drafts)
