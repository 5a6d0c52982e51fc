"""torchvision, with which transformers prepares images. vllm-ascend imports it whatever the model.

Its published build is for CUDA, and cannot be imported beside a CPU build of torch. So it lies
among the borrowed packages, and only the emulator imports it.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import torch
import wrapt

from ascend_spec.emulator import vendor
from ascend_spec.emulator.placeholders import add_module


class _Finder:
    """It comes last, so a torchvision that the user has installed is the one that is used."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name != "torchvision":
            return None
        try:
            return PathFinder.find_spec(name, [str(vendor.folder())])
        except vendor.NotInstalled:  # a text model runs without it
            return None


def _declare_compiled_ops(extension: ModuleType) -> None:
    """Its import fails without these two, though nothing that prepares an image calls them."""
    if not extension._has_ops():
        for name in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)


def _stand_in_if_missing(module: ModuleType) -> None:
    from transformers.utils import is_torchvision_available

    if not is_torchvision_available():  # cached, so transformers goes on doing without
        add_module("torchvision.transforms.v2.functional")


def register() -> None:
    sys.meta_path.append(_Finder())
    wrapt.register_post_import_hook(_declare_compiled_ops, "torchvision.extension")
    wrapt.register_post_import_hook(_stand_in_if_missing, "transformers.models.qwen2_vl")
