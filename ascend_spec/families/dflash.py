"""DFlash. Each row of the block takes its likeliest token."""

from ascend_spec.families._block import Block


class DFlash(Block):
    method = "dflash"
    architectures = ("DFlashDraftModel",)


FAMILY = DFlash
