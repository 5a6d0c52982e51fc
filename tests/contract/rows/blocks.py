"""Block drafts. The host's loop runs them. runner_v2.py has their rows."""

from dataclasses import dataclass, replace

from tests.contract.rows.hybrid import Hybrid
from tests.contract.rows.lookup import WithLookup
from tests.contract.rows.sparse import Sparse
from tests.harness.engine import Setup
from tests.models import blocks


@dataclass(frozen=True)
class Blocks(Setup):
    k: int = 7
    method: str = "dspark"
    family: str = "qwen3"
    wait_for_lengths: bool | None = None
    second: bool = False  # DFlash2
    speculators: bool = False  # the format
    slides: bool = False

    cannot_provoke = ("full_batches", "uneven_chunks", "preemption")
    is_ours = is_ours_on_v2 = False
    own_method = "eagle3"  # that of the draft which comes with the tiny target

    def __str__(self):
        return f"blocks+{super().__str__()}"

    @property
    def checkpoint(self):
        return (*super().checkpoint, self.second, self.speculators, self.slides)

    def build(self, folder):
        target, _ = Setup.build(replace(self, method=self.own_method), folder)
        kind = self.method + "2" * self.second
        return target, blocks.save_draft(
            folder / "block", target, kind, self.speculators, self.slides
        )

    def arguments(self, target, draft):
        own = super().arguments(target, draft)
        own["num_gpu_blocks_override"] *= 4 if self.slides else 1  # a KV group for each layer
        return own

    def _speculation(self, draft):
        return super()._speculation(draft) | {"model": str(draft)}


@dataclass(frozen=True)
class BlocksWithLookup(WithLookup, Blocks):
    k: int = Blocks.k
    method: str = Blocks.method
    family: str = Blocks.family
    wait_for_lengths: bool | None = None


@dataclass(frozen=True)
class HybridBlocks(Blocks, Hybrid):
    family: str = "qwen3_5"

    own_method = "mtp"


@dataclass(frozen=True)
class SparseBlocks(Blocks, Sparse):
    family: str = "deepseek_v32"
    variant: str = "glm"

    own_method = "mtp"


NO_WAIT = {"wait_for_lengths": False}
DFLASH = {"method": "dflash"}
