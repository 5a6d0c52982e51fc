"""`draft_tensor_parallel_size` = 1: each rank holds the whole draft, and drafts alone."""

from torch import nn
from vllm.distributed import GroupCoordinator
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding


def own_tables(draft: nn.Module) -> dict[str, VocabParallelEmbedding]:
    """Its embedding and its head, before the host replaces any with the target's."""
    modules = draft.named_modules(remove_duplicate=False)
    return {name: each for name, each in modules if isinstance(each, VocabParallelEmbedding)}


def unshare(
    draft: nn.Module, tables: dict[str, VocabParallelEmbedding], targets_group: GroupCoordinator
) -> None:
    """A table of the target's is one shard of the vocabulary. The draft gets a whole copy."""
    for name, own in tables.items():
        if (shared := draft.get_submodule(name)) is not own:
            whole = targets_group.all_gather(shared.weight.data, dim=0)
            own.weight.data[: own.org_vocab_size].copy_(whole[: own.org_vocab_size])
            draft.set_submodule(name, own)
