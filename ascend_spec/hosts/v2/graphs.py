"""Which graphs the draft has: one for each of the target's, where its experts allow that."""

from vllm.config import CUDAGraphMode
from vllm_ascend.ascend_forward_context import MoECommType, select_draft_moe_comm_routes
from vllm_ascend.utils import is_drafter_moe_model

from ascend_spec.core.depths import Depth
from ascend_spec.core.step import Shape
from ascend_spec.hosts.v2.host_types import Runner
from ascend_spec.hosts.v2.scope import Surroundings
from ascend_spec.hosts.v2.widths import Widths


def piecewise_sizes(runner: Runner) -> set[int]:
    graphs = runner.cudagraph_manager
    if graphs.use_breakable_cg:  # those pieces are cut as the host's own loop runs
        return set()
    return {each.num_tokens for each in graphs._capture_descs.get(CUDAGraphMode.PIECEWISE, ())}


def decodes(runner: Runner, around: Surroundings, widths: Widths | None) -> list[tuple[Shape, int]]:
    """Each graph's shape and passes. The largest first, so that the others fit into its memory."""
    found = set()
    for graph in runner.cudagraph_manager._capture_descs.get(CUDAGraphMode.FULL, ()):
        # Under PCP, the target's graph holds one rank's share of the requests.
        reqs = (around.pcp and around.pcp.get_global_graph_num_reqs(graph)) or graph.num_reqs
        shape = Shape(reqs * graph.uniform_token_count, reqs)
        planned = widths.graphs if widths else {Depth.of(shape.width - 1): [graph.num_reqs]}
        for depth, sizes in planned.items():
            if depth.width == shape.width and graph.num_reqs in sizes:
                found.add((shape, depth.passes))
    return sorted((graph for graph in found if not _waits(graph[0], around)), reverse=True)


def _waits(shape: Shape, around: Surroundings) -> bool:
    """Experts that go by all-to-all read their counts on the CPU, which no graph can hold."""
    if not is_drafter_moe_model(around.config):
        return False
    for rows in shape:
        usual, by_layer = select_draft_moe_comm_routes(rows, around.draft_config)
        if MoECommType.ALLTOALL in (by_layer.values() if by_layer else [usual]):
            return True
    return False
