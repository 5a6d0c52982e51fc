"""Saves the interpreter from describing the same few block types again and again."""

from collections.abc import Sequence

import triton.language as tl

_describe_block, _describe_tensor = tl.block_type.__init__, tl.tensor.__init__
_blocks: dict[tuple[object, ...], dict[str, object]] = {}
_tensors: dict[str, dict[str, object]] = {}


def _init_block(block: tl.block_type, element_ty: tl.dtype, shape: Sequence[object]) -> None:
    key = (element_ty.name, *[getattr(extent, "value", extent) for extent in shape])
    if key not in _blocks:
        _describe_block(block, element_ty, shape)
        _blocks[key] = vars(block).copy()
    vars(block).update(_blocks[key])


def _init_tensor(tensor: tl.tensor, handle: object, type: tl.dtype) -> None:
    if type.name not in _tensors:
        _describe_tensor(tensor, None, type)
        _tensors[type.name] = vars(tensor).copy()
    vars(tensor).update(_tensors[type.name], handle=handle)


def install() -> None:
    tl.block_type.__init__, tl.tensor.__init__ = _init_block, _init_tensor
