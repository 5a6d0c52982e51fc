"""Prompts with images, for targets with Qwen3-VL's encoder.

An image is a function of the tokens around it, so the reference needs nothing but a request's ids.
"""

import functools
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor

from ascend_spec.reference.eagle3 import DenseEagle3
from tests.harness.engine import Request, Setup
from tests.models.qwen3_vl import END, IMAGE, MERGE, PATCH, START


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


class ImageRequest(Request):
    @property
    def inputs(self):
        """vLLM takes one token for each image, and expands it."""
        own = self.prompt
        short = [token for at, token in enumerate(own) if token != IMAGE or own[at - 1] != IMAGE]
        return {"prompt_token_ids": short, "multi_modal_data": {"image": pictures(own)}}


class Eagle3WithImages(DenseEagle3):
    def __init__(self, target, draft):
        super().__init__(target, draft)
        self._processor = AutoImageProcessor.from_pretrained(target)

    def _media(self, tokens):
        if IMAGE not in tokens:
            return {}
        inputs = self._processor(images=pictures(tokens), return_tensors="pt")
        return {**inputs, "position_ids": rotary_positions(tokens, len(tokens))[:, None]}

    def draft(self, tokens, *args):
        self._tokens = tokens
        return super().draft(tokens, *args)

    def _positions(self, rows):
        return rotary_positions(self._tokens, self.first_key + rows)[:, self.first_key :]


_reference = functools.cache(Eagle3WithImages)


@dataclass(frozen=True)
class WithImages(Setup):
    family: str = "qwen3_vl"

    def __str__(self):
        return f"images+{super().__str__()}"

    def reference(self, target, draft):
        return _reference(target, draft)
