"""A K for a launch that names none. vLLM would refuse it, or on 0.35 crash for an MTP layer."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from vllm import EngineArgs
from vllm.config import ModelConfig, SpeculativeConfig
from vllm.logger import logger
from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

from ascend_spec.checkpoint.blocks import BlockConfig
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.config import MAX_POSITIONS
from ascend_spec.hosts.common.wrapping import meanwhile_around

FIXED, MOST = 3, 5  # docs/internals/adaptive.md has the reasons
_KEY = "num_speculative_tokens"


def filled_in(
    arguments: EngineArgs, may_adapt: Callable[[EngineArgs, ModelConfig], bool]
) -> AbstractContextManager[None]:
    """A K that the draft's own files give is kept."""

    def create(stock: Callable[..., SpeculativeConfig | None], **target: Any) -> object:
        given = copy.copy(arguments.speculative_config) or {}
        if arguments.spec_tokens is not None or _KEY in {key.replace("-", "_") for key in given}:
            return stock(**target)
        adapts = may_adapt(arguments, target["target_model_config"])
        try:
            return stock(**target)
        except TypeError:  # MTP's config compares K with 1. Any other cause is raised again below
            positions = FIXED if adapts else 1  # such a layer was trained for one position
        except ValueError as error:
            if _KEY not in str(error):
                raise
            positions = _of_a_trained_block(given) or (MOST if adapts else FIXED)
        arguments.speculative_config = given | {_KEY: positions}
        filled = stock(**target)
        logger.info("The launch gives no %s, so ascend-spec takes %d.", _KEY, positions)
        return filled

    return meanwhile_around(arguments, "create_speculative_config", create)


def _of_a_trained_block(given: dict[str, Any]) -> int | None:
    """A block of another size changes every guess. vLLM sees to this for DSpark alone."""
    if given.get("method") != "dflash" or not given.get("model"):
        return None
    stored = get_hf_file_to_dict("config.json", given["model"], given.get("revision")) or {}
    own = BlockConfig(DraftConfig(stored), "dflash")
    size = own.get("block_size")
    return min(size - own.rows(0), MAX_POSITIONS) if type(size) is int else None
