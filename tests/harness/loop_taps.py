"""The logits of a loop of the host's on 0.35, copied inside its graphs."""

import torch
import wrapt

from ascend_spec.hosts.common.wrapping import around


class LoopTaps:
    """Create it before the engine loads. DFlash2 scores its candidates alone, and has no tap."""

    def __init__(self):
        self._logits = None  # [K, reqs, vocabulary]
        module = "vllm.v1.worker.gpu.spec_decode.speculator"
        wrapt.wrap_function_wrapper(module, "DraftModelSpeculator.load_model", self._attach)

    def of(self, reqs):
        """[reqs, K, the draft's own vocabulary]"""
        if self._logits is None:
            return None
        own = self._logits[:, :reqs].transpose(0, 1)
        return own.clone() if self._ids is None else own.index_select(2, self._ids)

    def _attach(self, load, speculator, args, kwargs):
        load(*args, **kwargs)
        self._speculator, model = speculator, speculator.model
        is_ours, is_second = hasattr(speculator, "options"), hasattr(model, "compute_candidates")
        if is_ours or is_second:
            return
        offsets, size = getattr(model, "draft_id_to_target_id", None), speculator.vocab_size
        self._ids = None
        if hasattr(speculator, "_sample_logits"):
            size = size if offsets is None else len(offsets)
            around(speculator, "_sample_logits", self._copy_a_chained_row)
        else:
            if offsets is not None:
                self._ids = offsets + torch.arange(len(offsets), device=offsets.device)
            around(speculator, "compute_draft_logits", self._copy)
        shape = (speculator.num_speculative_steps, speculator.max_num_reqs, size)
        self._logits = torch.zeros(shape, device=speculator.device)

    def _copy_a_chained_row(self, stock, logits, slots, positions, step, *bias):
        self._logits[step, : len(logits)] = logits
        return stock(logits, slots, positions, step, *bias)

    def _copy(self, stock, *args):
        logits = stock(*args)
        if hasattr(self._speculator, "sample_indices"):  # a whole block
            by_request = logits.unflatten(0, (-1, len(self._logits)))
            self._logits[:, : len(by_request)] = by_request.transpose(0, 1)
        else:
            step = self._speculator.current_draft_step.view(1).long()
            self._logits[:, : len(logits)].index_copy_(0, step, logits[None].float())
        return logits
