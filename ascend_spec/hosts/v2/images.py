"""An MTP layer of a multimodal target reads the embeddings of images, as the target does."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from wrapt import ObjectProxy

from ascend_spec.families import Family
from ascend_spec.hosts.common.upload import upload

# The runner's: each image's rows, and on the CPU, which of position 0's rows they are.
Images = tuple[Sequence[Tensor], Tensor]


class ReadsImages(ObjectProxy):
    def __init__(self, model: Family, embeds: Tensor) -> None:
        """`embeds` is [most rows, hidden size]. Piecewise graphs read it at that address."""
        super().__init__(model)
        self._self_embeds = embeds
        self._self_images: tuple[Tensor, Tensor] | None = None

    def show(self, images: Images | None, own_rows: Callable[[Tensor], Tensor]) -> bool:
        """To the next pass, which is position 0. Returns whether there are any."""
        self._self_images = None
        if images is not None and len(images[0]):
            rows, is_image = torch.cat(list(images[0])), images[1].numpy()
            counted = upload(np.cumsum(is_image) * is_image, rows.device)  # from 1, and 0 for text
            self._self_images = (rows, own_rows(counted))
        return self._self_images is not None

    def forward(self, ids: Tensor, rotary: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        model, embeds = self.__wrapped__.model, self._self_embeds[: len(ids)]
        embeds.copy_(model.embed_input_ids(ids))
        if self._self_images:
            (rows, counted), self._self_images = self._self_images, None
            counted = pad(counted, (0, len(ids) - len(counted)))
            own = rows.index_select(0, (counted - 1).clamp(min=0))
            embeds.copy_(torch.where(counted[:, None] > 0, own, embeds))
        output = model(ids, rotary, states, inputs_embeds=embeds)
        return output if isinstance(output, tuple) else (output, output)
