"""Gives a launch's target and draft to the families' rules."""

import os
from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from vllm.config import LoadConfig, ModelConfig, VllmConfig
from vllm.logger import logger
from vllm.transformers_utils.config import get_config
from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

from ascend_spec import families
from ascend_spec.checkpoint.files import Stored
from ascend_spec.checkpoint.formats import DraftConfig
from ascend_spec.checkpoint.names import listed_names, stored_names
from ascend_spec.checkpoint.rules import Pair, read_weights
from ascend_spec.checkpoint.target import Target, has_sparse_attention
from ascend_spec.config import UnsupportedSetup

_PLAIN_FILES = ("auto", "hf", "safetensors", "pt")  # load formats


def family_of(config: VllmConfig) -> tuple[type[families.Family], DraftConfig]:
    """Of a known pair."""
    stored = _stored_config(config)
    family = families.find(_method(config), stored)
    assert family is not None
    return family, stored


def unknown_parts(config: VllmConfig) -> list[str]:
    """What no family knows of this pair. The host then loads the draft in its own way."""
    method = _method(config)
    if method not in families.methods():
        return [f"the method {method}"]
    return families.unknown_parts(method, Pair(_target(config), _stored_config(config), {}))


def is_known(config: VllmConfig) -> bool:
    """A known pair has its family's rules and corrections, whoever drafts."""
    return config.speculative_config is not None and not unknown_parts(config)


def check_in_front_end(config: VllmConfig) -> None:
    """It downloads no weights: that would start threads, and vLLM has yet to fork its engine."""
    if is_known(config):
        _check(config, with_weights=_is_local(config))


def check_in_worker(config: VllmConfig) -> None:
    if is_known(config):
        _check(config, with_weights=not _is_local(config))


def stored_model_type(model: ModelConfig) -> str:
    """vLLM gives some models that of another."""
    return (get_hf_file_to_dict("config.json", model.model, model.revision) or {}).get(
        "model_type", ""
    )


def pair_of(config: VllmConfig, with_weights: bool) -> Pair:
    speculative, stored = config.speculative_config, _stored_config(config)
    family = families.find(_method(config), stored)
    pair = Pair(_target(config), stored, {})
    loading = speculative.draft_load_config or config.load_config
    if not family or loading.load_format not in _PLAIN_FILES:
        return pair
    if family.is_part_of_target:
        return replace(pair, names=_names(config))
    return replace(pair, tensors=_weights(config, loading)) if with_weights else pair


def complete_draft_config(config: VllmConfig) -> None:
    """In a worker, before vLLM builds the models, and once the target's config is final.

    A draft turns its keys as it was trained to: an MTP layer as the target does, and any other as
    its own files say. `--hf-overrides` reaches no draft on 0.23, and both kinds on 0.35.
    """
    family, stored = family_of(config)
    target, draft = config.model_config, config.speculative_config.draft_model_config
    own = draft.hf_text_config if family.is_part_of_target else draft.hf_config
    if family.is_part_of_target:
        own.rope_parameters = deepcopy(target.hf_text_config.rope_parameters)
        own.max_position_embeddings = target.hf_text_config.max_position_embeddings
    elif target.hf_overrides:
        source = (draft.trust_remote_code, draft.revision, draft.code_revision, draft.config_format)
        own.rope_parameters = get_config(draft.model, *source).rope_parameters
    family.complete_config(own, stored, target.max_model_len)


def _check(config: VllmConfig, with_weights: bool) -> None:
    speculative = config.speculative_config
    found = families.findings(_method(config), pair_of(config, with_weights))
    draft = speculative.draft_model_config.model
    for finding in found:
        if finding.level == "warning" and with_weights:  # so that it is said in one place
            logger.warning("The draft %s: %s", draft, finding.message)
    if fatal := [f"  - {finding.message}" for finding in found if finding.level == "fatal"]:
        raise UnsupportedSetup("\n".join([f"The draft {draft} cannot be used:", *fatal]))


def _method(config: VllmConfig) -> str:
    return str(config.speculative_config.method)


def _is_local(config: VllmConfig) -> bool:
    return os.path.isdir(config.speculative_config.draft_model_config.model)


def _stored_config(config: VllmConfig) -> DraftConfig:
    draft = config.speculative_config.draft_model_config
    return DraftConfig(get_hf_file_to_dict("config.json", draft.model, draft.revision) or {})


def _target(config: VllmConfig) -> Target:
    model = config.model_config
    return Target(
        model.get_hidden_size(),
        model.get_vocab_size(),
        model.get_total_num_hidden_layers(),
        model.max_model_len,
        model_type=stored_model_type(config.model_config),
        is_multimodal=model.is_multimodal_model or model.uses_mrope,
        is_hybrid=model.is_hybrid,
        is_sparse=has_sparse_attention(vars(model.hf_text_config)),
    )


def _names(config: VllmConfig) -> Collection[str]:
    draft = config.speculative_config.draft_model_config
    if _is_local(config):
        return stored_names(Path(draft.model))
    return listed_names(lambda name: get_hf_file_to_dict(name, draft.model, draft.revision))


def _weights(config: VllmConfig, loading: LoadConfig) -> dict[str, Stored]:
    draft = config.speculative_config.draft_model_config
    if _is_local(config):
        return read_weights(Path(draft.model))
    from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

    # The loader knows the hubs and their mirrors, and would fetch these files in a moment anyway.
    loader = DefaultModelLoader(loading)
    folder, *_ = loader._prepare_weights(draft.model, None, draft.revision, True, None)
    return read_weights(Path(folder))
