"""A KV connector over files, which keeps the rules of the host's two Mooncake connectors.

Like them, it carries the prompt's blocks of every layer that the runner registers, the draft's too.
Like the layerwise one, it needs each layer to offer its KV in every step of a prefill node.

A request chooses how it is loaded, with `kv_transfer_params={"load": ...}`. "async" is Mooncake's
way, and the others are those of KV pools.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves
from vllm.distributed import get_world_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
)


@dataclass
class Transfer:
    request: str
    key: str
    blocks: list
    first_block: int = 0  # those before it are a local cache hit
    asynchronous: bool = False


@dataclass
class Transfers(KVConnectorMetadata):
    transfers: list = field(default_factory=list)
    runs_model: bool = False


def _key(request):
    return hashlib.sha256(repr(list(request.prompt_token_ids)).encode()).hexdigest()


class FileConnector(KVConnectorBase_V1):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        transfer, parallel = vllm_config.kv_transfer_config, vllm_config.parallel_config
        self.folder = Path(transfer.kv_connector_extra_config["folder"])
        self.produces = transfer.is_kv_producer
        ranks = parallel.prefill_context_parallel_size * parallel.decode_context_parallel_size
        self.span = vllm_config.cache_config.block_size * ranks
        self.pending, self.local_hits, self.finished = Transfers(), {}, set()

    # In the scheduler.

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        load = (request.kv_transfer_params or {}).get("load")
        length = request.num_prompt_tokens
        whole_blocks = (length - 1) // self.span * self.span
        end = {None: 0, "async": length, "sync": length - 1, "sync_blocks": whole_blocks}[load]
        self.local_hits[request.request_id] = num_computed_tokens
        return max(end - num_computed_tokens, 0), load == "async"

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if num_external_tokens:
            local = self.local_hits[request.request_id]
            ids = blocks.get_block_ids()[0][: -(-(local + num_external_tokens) // self.span)]
            waits = request.kv_transfer_params["load"] == "async"
            load = Transfer(request.request_id, _key(request), ids, local // self.span, waits)
            self.pending.transfers.append(load)

    def request_finished(self, request, block_ids):
        if self.produces:  # the blocks stay until the worker has saved them
            ids = block_ids[: -(-request.num_prompt_tokens // self.span)]  # less the drafts' own
            self.pending.transfers.append(Transfer(request.request_id, _key(request), ids))
        return self.produces, None

    def build_connector_meta(self, scheduler_output):
        built, self.pending = self.pending, Transfers()
        built.runs_model = scheduler_output.total_num_scheduled_tokens > 0
        return built

    # In each worker.

    def register_kv_caches(self, kv_caches):
        self.layers, self.offered = sum("indexer" not in name for name in kv_caches), []
        spec = self._vllm_config.speculative_config
        if spec and spec.method in ("dflash", "dspark"):  # the host's loop skips their attention
            self.layers -= spec.draft_model_config.hf_config.num_hidden_layers
        self.caches = tree_leaves(dict(sorted(kv_caches.items())))

    def bind_connector_metadata(self, metadata):
        super().bind_connector_metadata(metadata)
        self.offered.clear()

    def start_load_kv(self, forward_context, **unused):
        for transfer in self._get_connector_metadata().transfers:
            path = self.folder / f"{transfer.key}.{get_world_group().rank}"
            (self._save if self.produces else self._load)(transfer, path)
            if self.produces or transfer.asynchronous:
                self.finished.add(transfer.request)

    def _save(self, transfer, path):
        torch.save([[cache[i].cpu() for i in transfer.blocks] for cache in self.caches], path)

    def _load(self, transfer, path):
        for cache, stored in zip(self.caches, torch.load(path), strict=True):
            for index in range(transfer.first_block, len(transfer.blocks)):
                cache[transfer.blocks[index]].copy_(stored[index])

    def get_finished(self, finished_req_ids):
        finished, self.finished = self.finished, set()
        return (finished, None) if self.produces else (None, finished)

    def wait_for_layer_load(self, layer_name):
        """Whole requests are moved, before the forward pass."""

    def save_kv_layer(self, layer_name, kv_layer, attn_metadata, **unused):
        self.offered.append(layer_name or len(self.offered))  # some layers give no name

    def wait_for_save(self):
        """The layerwise connector takes one call a layer, and ignores later draft positions'."""
        if self.produces and self._get_connector_metadata().runs_model:
            assert len(set(self.offered[: self.layers])) == self.layers, f"only {self.offered}"
