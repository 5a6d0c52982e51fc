"""For a default that needs a kernel of ours, where the launch could do without."""

from collections.abc import Callable

import torch
from vllm.config import VllmConfig
from vllm.distributed import get_pcp_group, get_tp_group
from vllm.logger import logger

from ascend_spec import ops
from ascend_spec.build import BuildError
from ascend_spec.ops import hard_rows


def work_on_all_ranks(otherwise: str, test: Callable[[], None] = lambda: None) -> bool:
    """Ranks that share a batch must draft and draw alike. `otherwise` is for the log."""
    works = torch.ones(1)
    try:
        ops.load()
        test()
    except (BuildError, RuntimeError) as error:
        logger.warning("%s, because: %s", otherwise, error)
        works.zero_()
    for ranks in (get_tp_group(), get_pcp_group()):
        torch.distributed.all_reduce(works, torch.distributed.ReduceOp.MIN, ranks.cpu_group)
    return bool(works)


def test_sampling(config: VllmConfig) -> None:
    """Logits come in the model's type, and in float32 once a penalty has changed them."""
    ops.load()
    for dtype in {config.model_config.dtype, torch.float32}:
        hard_rows.self_test(config.model_config.get_vocab_size(), dtype)  # type: ignore[arg-type]
