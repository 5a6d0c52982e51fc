"""Prompts with images, and references that see them.

An image is a function of the tokens around it, so the reference needs nothing but a request's ids.
"""

import functools
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import Qwen2VLImageProcessor

from ascend_spec.reference.eagle3 import DenseEagle3
from tests.harness.engine import RUNNER_V2, Request, Setup
from tests.models import kimi_k25
from tests.models.qwen3_vl import END, IMAGE, MERGE, PATCH, PICTURES, START


def image(rows, columns, seed=0):
    """The tokens of an image of so many merged patches. `seed` is a byte."""
    return [seed, rows, START, *[IMAGE] * (rows * columns), END]


def _spans(tokens):
    """Each image's first token, its rows and columns, and its seed."""
    at = 0
    for token, run in groupby(tokens):
        count = len(list(run))
        if token == IMAGE:
            yield at, tokens[at - 2], count // tokens[at - 2], tokens[at - 3]
        at += count


def pictures(tokens):
    side = PATCH * MERGE
    return [
        Image.fromarray(
            np.random.default_rng(seed).integers(
                256, size=(rows * side, cols * side, 3), dtype="u1"
            )
        )
        for _, rows, cols, seed in _spans(tokens)
    ]


def rotary_positions(tokens, count):
    """[3, count], from the description of M-RoPE: time, height and width."""
    grids = {first: (rows, columns) for first, rows, columns, _ in _spans(tokens)}
    positions, start = [], 0
    while len(positions) < count:
        rows, columns = grids.get(len(positions), (1, 1))
        positions += [(start, start + r, start + c) for r in range(rows) for c in range(columns)]
        start += max(rows, columns)
    return torch.tensor(positions[:count]).T


@dataclass
class ImageRequest(Request):
    as_chunks: bool = False  # as Kimi takes its images

    @property
    def inputs(self):
        """vLLM takes one token for each image, and expands it."""
        own = self.prompt
        short = [token for at, token in enumerate(own) if token != IMAGE or own[at - 1] != IMAGE]
        media = {"image": pictures(own)}
        if self.as_chunks:
            media = {"vision_chunk": [{"type": "image", "image": each} for each in pictures(own)]}
        return {"prompt_token_ids": short} | ({"multi_modal_data": media} if IMAGE in own else {})


class QwenReference(DenseEagle3):
    def __init__(self, target, draft):
        super().__init__(target, draft)
        self._processor = Qwen2VLImageProcessor(**PICTURES)

    def _target_inputs(self, tokens):
        inputs = super()._target_inputs(tokens)
        if IMAGE in tokens:
            inputs |= self._processor(images=pictures(tokens), return_tensors="pt")
            inputs["position_ids"] = rotary_positions(tokens, len(tokens))[:, None]
        return inputs

    def draft(self, tokens, *args):
        self._tokens = tokens
        return super().draft(tokens, *args)

    def _positions(self, rows):
        return rotary_positions(self._tokens, self.first_key + rows)[:, self.first_key :]


class KimiReference(DenseEagle3):
    def __init__(self, target, draft):
        super().__init__(target, draft)
        self._encoder = load_file(target / "model.safetensors")

    def _target_inputs(self, tokens):
        ids = torch.tensor([tokens])
        embeds = self.target.get_input_embeddings()(ids)
        if IMAGE in tokens:
            seen = [kimi_k25.embed(picture, self._encoder) for picture in pictures(tokens)]
            embeds[ids == IMAGE] = torch.cat(seen)
        return {"inputs_embeds": embeds}


@functools.cache
def _reference(kind, target, draft):
    return kind(target, draft)


@dataclass(frozen=True)
class WithImages(Setup):
    family: str = "qwen3_vl"
    whole_encoders: bool = False  # the ranks share out the images, as in Kimi's recipes

    @property
    def is_kimi(self):
        return self.family == "kimi_k25"

    def request(self, *args, **kwargs):
        return ImageRequest(*args, **kwargs, as_chunks=self.is_kimi)

    def arguments(self, target, draft):
        """Kimi's image processor is a file of its checkpoint."""
        own = {"trust_remote_code": self.is_kimi}
        own["mm_encoder_tp_mode"] = "data" if self.whole_encoders else "weights"
        if RUNNER_V2 and self.family == "qwen3_omni":  # its trial video would have 49,152 patches
            own["limit_mm_per_prompt"] = {"video": 0}
        return super().arguments(target, draft) | own

    def reference(self, target, draft):
        return _reference(KimiReference if self.is_kimi else QwenReference, target, draft)
