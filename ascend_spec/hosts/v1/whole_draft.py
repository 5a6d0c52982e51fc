"""`draft_tensor_parallel_size` = 1: each rank holds the whole draft, and drafts alone."""

from torch import nn
from vllm.distributed import GroupCoordinator
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding


def unshare(draft: nn.Module, targets_group: GroupCoordinator) -> None:
    """An embedding or head of the target's is one shard of the vocabulary: copy the whole of it.

    The draft's group of one rank must be in force.
    """
    for name, table in list(draft.named_modules(remove_duplicate=False)):
        if isinstance(table, VocabParallelEmbedding) and table.tp_size > 1:
            vocab, shard = table.org_vocab_size, table.get_parameter("weight").data
            with shard.device:
                whole = type(table)(vocab, table.embedding_dim, params_dtype=shard.dtype)
            whole.get_parameter("weight").data.zero_()[:vocab].copy_(
                targets_group.all_gather(shard, dim=0)[:vocab]
            )
            draft.set_submodule(name, whole)
