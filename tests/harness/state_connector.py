"""The file connector for a target with recurrent states, which cannot undo a token.

As with Mooncake, the prefill node leaves out the prompt's last token, and the decode node runs it.
"""

import torch
from torch.utils._pytree import tree_leaves
from vllm.distributed.kv_transfer.kv_connector.v1.base import SupportsHMA
from vllm.v1.kv_cache_interface import MambaSpec

from tests.harness.connector import FileConnector, Transfer, _key
from tests.harness.engine import RUNNER_V2


def _holds_states(group):
    return isinstance(group.distinct_specs[0] if RUNNER_V2 else group.kv_cache_spec, MambaSpec)


class StateConnector(FileConnector, SupportsHMA):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.groups, self.blocks = kv_cache_config.kv_cache_groups, kv_cache_config.num_blocks
        self.keys = {}

    # In the scheduler.

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        is_new = request.request_id not in self.keys
        if is_new:
            self.keys[request.request_id] = _key(request)
        if is_new and self.produces:
            request.prompt_token_ids.pop()
            request._all_token_ids.pop()
            request.num_prompt_tokens -= 1
        loads = not self.produces and request.kv_transfer_params
        return (request.num_prompt_tokens - 1, True) if loads else (0, False)

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if num_external_tokens:
            self._transfer(request, blocks.get_block_ids(), num_external_tokens)

    def request_finished_all_groups(self, request, block_ids):
        if self.produces:
            self._transfer(request, block_ids, request.num_prompt_tokens)
        return self.produces, None

    def _transfer(self, request, block_ids, tokens):
        """Of a group of states, the first slot alone."""
        blocks = [
            ids[: 1 if _holds_states(group) else -(-tokens // self.span)]
            for group, ids in zip(self.groups, block_ids, strict=True)
        ]
        name = request.request_id
        self.pending.transfers.append(Transfer(name, self.keys[name], blocks, asynchronous=True))

    # In each worker.

    def register_kv_caches(self, kv_caches):
        super().register_kv_caches(kv_caches)
        self.caches = kv_caches
        self.stream = torch.npu.Stream()

    def _pages(self, transfer):
        for group, ids in zip(self.groups, transfer.blocks, strict=True):
            for cache in tree_leaves([self.caches[name] for name in group.layer_names]):
                yield from (cache.unflatten(0, (self.blocks, -1))[block] for block in ids)

    def _save(self, transfer, path):
        torch.save([page.cpu() for page in self._pages(transfer)], path)

    def _load(self, transfer, path):
        """Like a network card, it waits for none of the work on the model's stream."""
        with torch.npu.stream(self.stream):
            for page, stored in zip(self._pages(transfer), torch.load(path), strict=True):
                page.copy_(stored)
