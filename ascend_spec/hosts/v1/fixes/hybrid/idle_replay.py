"""An idle data-parallel rank replays the decode graph on the state slots of its last real batch.

The host empties that graph's inputs only for a batch of one-token rows, and a dummy row has K + 1.
Those slots may belong to a paused request, to the prefix cache, or to a transfer from another node.
"""

from collections.abc import Callable

from ascend_spec.hosts.common import traits
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.fixes.hybrid._states import builders
from ascend_spec.hosts.v1.host_types import Runner

RELIES_ON = (
    "vllm_ascend.worker.model_runner_v1:NPUModelRunner._dummy_run",
    "vllm_ascend.ops.gdn_attn_builder:AscendGDNAttentionMetadataBuilder._reset_spec_decode_graph_inputs",
)

is_needed = traits.has_delta_states


def apply_to_runner(runner: Runner) -> None:
    def run_on_no_request(stock: Callable[..., object], *args: object, **kwargs: object) -> object:
        for builder in builders(runner):  # a capture fills the inputs again
            builder._reset_spec_decode_graph_inputs(runner.max_num_reqs)  # type: ignore[attr-defined]
        return stock(*args, **kwargs)

    around(runner, "_dummy_run", run_on_no_request)
