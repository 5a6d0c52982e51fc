"""Checks a draft's checkpoint, and completes its config before vLLM builds the model from it."""

from pathlib import Path
from typing import Any

from vllm.logger import logger
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

from ascend_spec.checkpoint.formats import KEYS_THE_HOST_DROPS, Target, rotary_is_extensible
from ascend_spec.checkpoint.rules import Pair, findings
from ascend_spec.config import UnsupportedSetup


def complete(draft: Any, context: int) -> None:
    config = draft.hf_config
    if rotary_is_extensible(getattr(config, "rope_parameters", None)):
        # The draft is run at the target's positions.
        config.max_position_embeddings = max(config.max_position_embeddings, context)
    stored = get_hf_file_to_dict("config.json", draft.model, draft.revision) or {}
    if "transformer_layer_config" in stored:
        for key in stored.keys() & KEYS_THE_HOST_DROPS:
            setattr(config, key, stored[key])
    if layer_ids := getattr(config, "eagle_aux_hidden_state_layer_ids", None):
        config.num_aux_hidden_states = len(layer_ids)  # else vLLM sizes fc for three


def check_checkpoint(config: Any) -> None:
    """The checks of `ascend-spec check`. A fatal one stops the launch."""
    speculative, model = config.speculative_config, config.model_config
    loading, draft = (
        speculative.draft_load_config or config.load_config,
        speculative.draft_model_config,
    )
    if speculative.method == "mtp" or loading.load_format not in (
        "auto",
        "hf",
        "safetensors",
        "pt",
    ):
        return
    # The loader knows the hubs and their mirrors, and would fetch these files in a moment anyway.
    folder, *_ = DefaultModelLoader(loading)._prepare_weights(
        draft.model, None, draft.revision, True, None
    )
    depth = model.get_total_num_hidden_layers()
    target = Target(model.get_hidden_size(), model.get_vocab_size(), depth, model.max_model_len)
    found = findings(Pair.read(target, Path(folder)), speculative.method)
    for finding in found:
        if finding.level == "warning":
            logger.warning("The draft %s: %s", draft.model, finding.message)
    if fatal := [f"  - {finding.message}" for finding in found if finding.level == "fatal"]:
        raise UnsupportedSetup("\n".join([f"The draft {draft.model} cannot be used:", *fatal]))
