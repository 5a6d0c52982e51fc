"""What the probes of both hosts share. Each is a vLLM worker extension inside the real engine.

It copies what it sees on the device and reads it afterwards, so it adds no wait that could hide
an ordering fault.
"""

import hashlib
import os
from itertools import pairwise
from statistics import median_low

import torch
import torch_npu
from torch.utils._pytree import tree_leaves

from ascend_spec.observe.taps import Taps
from ascend_spec_graph.audit import AddressAudit
from ascend_spec_graph.cost import recording_collectives
from tests.harness import sabotage
from tests.harness.engine import WITHOUT_FIX, leave_out, on_host

TAPS = Taps(logits_only=True)
leave_out(os.environ.get(WITHOUT_FIX))


def tapped():
    taps = TAPS.snapshot()
    logits = taps["logits"].transpose(0, 1) if "logits" in taps else None
    return {"logits": logits} | {
        name: taps.get(name) for name in ("modelled", "looked_up", "is_blind")
    }


class SharedProbe(sabotage.Saboteur):
    """A subclass gives `own_drafter()`, `start_recording` and `capture_again`."""

    def stop_recording(self):
        self.patches.close()
        return [{key: on_host(value) for key, value in step.items()} for step in self.steps]

    def _replays(self):
        """Not by `ascend_spec_stats`, which waits for the device if the lookup is on."""
        stats = getattr(self.model_runner, "draft_stats", None)  # only with the plugin on
        return stats().replays_by_size.total() if stats else 0

    def _read_by_graphs(self):
        drafter = self.own_drafter()
        if not hasattr(drafter, "core"):  # the host's loop, or an early stage of a pipeline
            return {}
        return {"buffers": drafter.core.buffers, "runner": drafter.read_by_graphs()}

    def note_addresses(self):
        self.addresses = AddressAudit(self._read_by_graphs())

    def check_addresses(self):
        self.addresses.check(self._read_by_graphs())

    def drafter_class(self):
        return type(self.own_drafter()).__name__

    def device_counters(self):
        return torch_npu.emulator_counters()

    def note_counters(self):
        self.counters = [*getattr(self, "counters", ()), self.device_counters()]

    def usual_step(self):
        """The median of each counter's growth from one `note_counters` to the next."""
        steps, self.counters = list(pairwise(self.counters)), []
        return {name: median_low(b[name] - a[name] for a, b in steps) for name in steps[0][0]}

    def memory_in_use(self):
        return torch.npu.memory_allocated()

    def kv_digest(self):
        digest = hashlib.sha256()
        for cache in tree_leaves(self.model_runner.kv_caches):
            digest.update(self.real_blocks(cache).cpu().contiguous().view(torch.uint8).numpy())
        return digest.hexdigest()

    def real_blocks(self, cache):
        return cache

    def collectives_in_draft_graphs(self):
        log = []
        with recording_collectives(log):
            self._recapture()
        return log
