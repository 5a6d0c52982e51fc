"""One sequence, no cache, float32 on the CPU. The target is transformers' own model."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PretrainedConfig,
    PreTrainedModel,
)

from ascend_spec.checkpoint.quantised import read_description
from ascend_spec.reference.multimodal import load_text_part
from ascend_spec.reference.quantised import QuantisedCheckpoint


@contextmanager
def with_config(folder: Path, config: Mapping[str, object]) -> Iterator[Path]:
    """A folder that has the same files, and another config."""
    with TemporaryDirectory() as changed:
        for file in folder.resolve().iterdir():
            if file.name != "config.json":
                Path(changed, file.name).symlink_to(file)
        Path(changed, "config.json").write_text(json.dumps(config))
        yield Path(changed)


def _load_quantised(
    kind: type[PreTrainedModel], config: PretrainedConfig, folder: Path
) -> PreTrainedModel:
    checkpoint = QuantisedCheckpoint(folder)
    config = config if kind.config_class is type(config) else config.get_text_config()
    vars(config).pop("quantization_config", None)
    weights = checkpoint.float_weights()
    model = kind.from_pretrained(None, config=config, state_dict=weights, dtype=torch.float32)
    checkpoint.complete(model)
    return model


def load_model(folder: str | Path, **changes: object) -> PreTrainedModel:
    """`changes` replace values of its config."""
    if model := load_text_part(Path(folder)):
        return model.requires_grad_(False)
    config = AutoConfig.from_pretrained(folder, **changes)
    if config.model_type == "minimax_m2" and hasattr(config, "rotary_dim"):
        # transformers 5.5 passes over this key, and would turn the whole of each head.
        config.rope_parameters["partial_rotary_factor"] = config.rotary_dim / config.head_dim
    is_text = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    kind = AutoModelForCausalLM if is_text else AutoModelForImageTextToText
    if read_description(Path(folder)):
        model = _load_quantised(kind._model_mapping[type(config)], config, Path(folder))
    else:
        model = kind.from_pretrained(folder, config=config, dtype=torch.float32)
    return model.requires_grad_(False)


@contextmanager
def layer_inputs(decoder: PreTrainedModel) -> Iterator[list[Tensor]]:
    """What enters each layer, and then the last norm.

    transformers' own list lacks what Qwen3-VL adds between layers, and has its last entry normed.
    """
    inputs: list[Tensor] = []
    with ExitStack() as hooks:
        for module in (*decoder.layers, decoder.norm):
            hook = module.register_forward_pre_hook(lambda _, args: inputs.append(args[0][0]))
            hooks.enter_context(hook)
        yield inputs


class DenseDraft(ABC):
    positions = 0  # K. Only the guesses of a block depend on it

    def __init__(self, target: str | Path, **changes: object) -> None:
        self.target = load_model(target, **changes)
        self.target_ids = torch.arange(self.target.lm_head.out_features)  # of the draft vocabulary

    @abstractmethod
    def run_target(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Logits [T, vocab], and the draft's input states [T, hidden]."""

    def _last_row(self, ids: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Its logits, and the state that it hands to the next position. A block has no such row."""
        raise NotImplementedError

    def drafts_within(self, room: int) -> int:
        """How many drafts are defined, if the context has room for so many more tokens."""
        return room + 2

    @torch.no_grad()
    def draft(
        self,
        tokens: Sequence[int],
        states: Tensor,
        count: int,
        forced: Sequence[int] = (),
        first_keys: Sequence[int] = (),
    ) -> tuple[list[int], Tensor]:
        """Drafts `count` tokens after `tokens`. Returns their ids, and logits [count, draft vocab].

        Row t of the draft pairs the target's state at t with token t + 1. `forced` replaces the
        drafts that are fed back, so that a comparison can go on past a near-tie. `first_keys`
        starts each position's attention window. It drops rows, which is right for one layer only.
        """
        ids, states = list(tokens[1:]), states[: len(tokens) - 1]
        drafts, all_logits = [], []
        for position in range(count):
            # Rotary attention is relative, so the rows that are left may start at position 0.
            first = self.first_key = first_keys[position] if first_keys else 0
            logits, state = self._last_row(torch.tensor(ids[first:]), states[first:])
            all_logits.append(logits)
            drafts.append(int(self.target_ids[logits.argmax()]))
            ids.append(forced[position] if forced else drafts[-1])
            states = torch.cat([states, state[None]])
        return drafts, torch.stack(all_logits)
