"""An EAGLE3 draft with no head of its own was trained with the target's, as NVIDIA's are.

vLLM gives it that head. vllm-ascend does so only for the first EAGLE, and leaves this one empty.
"""

from ascend_spec.config import UnsupportedSetup
from ascend_spec.hosts.common import pair
from ascend_spec.hosts.v1.host_types import Runner, Worker

WRITTEN_FOR = {
    "vllm_ascend.spec_decode.llm_base_proposer:AscendSpecDecodeBaseProposer._maybe_share_lm_head": "cfe6ab79",
}


def apply_to_worker(worker: Worker) -> None:
    """support/quantised.py refuses this sooner, but cannot see a pickle or a draft on a hub."""
    config = worker.vllm_config
    optional = getattr(config.quant_config, "quant_description", {}).get("optional", {})
    if config.speculative_config.method != "eagle3" or "quarot" not in optional:
        return
    tensors = pair.pair_of(config, with_weights=True).tensors
    if tensors and "lm_head.weight" not in tensors:
        raise UnsupportedSetup(
            "The draft has no head of its own, and a QuaRot target's head is rotated. Copy "
            "lm_head.weight into the draft from the unquantised target."
        )


def is_needed(runner: Runner) -> bool:
    return runner.speculative_config.method == "eagle3" and not runner.drafter.model.has_own_lm_head


def apply_to_models(runner: Runner) -> None:
    target = runner.get_model()
    language = target.get_language_model() if hasattr(target, "get_language_model") else target
    runner.drafter.model.lm_head = language.lm_head
