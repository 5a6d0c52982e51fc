"""The image processor that a tiny Kimi-K2.5 checkpoint carries, as published ones carry theirs."""

import numpy as np
import torch
from transformers import BaseImageProcessor, BatchFeature

PATCH, MERGE, LONGEST = 4, 2, 64


class CroppingProcessor(BaseImageProcessor):
    num_frames_per_chunk = 1

    def _patches(self, chunk):
        """[rows, columns, 3, PATCH, PATCH]. It cuts an image down to whole merged patches."""
        image = chunk["image"] if chunk["type"] == "image" else chunk["video_chunk"][0]
        width, height = (
            min(side, LONGEST) // (PATCH * MERGE) * PATCH * MERGE for side in image.size
        )
        pixels = torch.tensor(np.array(image.crop((0, 0, width, height)))) / 127.5 - 1
        return pixels.unfold(0, PATCH, PATCH).unfold(1, PATCH, PATCH)

    def media_tokens_calculator(self, chunk):
        rows, columns = self._patches(chunk).shape[:2]
        return rows * columns // MERGE**2

    def preprocess(self, chunks, return_tensors=None):
        patches = [self._patches(chunk) for chunk in chunks]
        grids = torch.tensor([(1, *each.shape[:2]) for each in patches])
        pixels = torch.cat([each.flatten(0, 1) for each in patches])
        return BatchFeature({"pixel_values": pixels, "grid_thws": grids})
