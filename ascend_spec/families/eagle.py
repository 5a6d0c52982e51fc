"""The first EAGLE. It starts from the target's last states, and shares the target's vocabulary."""

from collections.abc import Iterator

from ascend_spec.checkpoint.rules import Finding, Pair
from ascend_spec.families._base import Family


class Eagle(Family):
    method = "eagle"
    architectures = ("LlamaForCausalLM", "EagleLlamaForCausalLM")

    @classmethod
    def findings(cls, pair: Pair) -> Iterator[Finding]:
        if "layers.0.hidden_norm.weight" in pair.tensors:
            yield Finding("fatal", "method", 'This is an EAGLE3 draft: use "method": "eagle3".')


FAMILY = Eagle
