"""An engine whose drafts a test can write, for the cases of harness/lossless.py."""

from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

import torch

from tests.harness.engine import Setup
from tests.harness.probe_v2 import Probe


@dataclass(frozen=True)
class Scripted(Setup):
    def arguments(self, target, draft):
        return super().arguments(target, draft) | {"worker_extension_cls": f"{__name__}.Scripting"}


class Scripting(Probe):
    def sabotage(self, fault, scripts):
        """Each request's drafts are read from its script: a prompt and an output."""
        assert fault == "script_drafts"
        speculator = self.model_runner.speculator
        propose = speculator.propose

        def scripted(batch, *args, **step):
            drafts, rejected = propose(batch, *args, **step), args[5]
            known = (batch.seq_lens[: batch.num_reqs] + 1 - rejected).tolist()
            for row, name in enumerate(batch.req_ids):
                ahead = scripts[int(name.split("-")[0])][known[row] :][: drafts.shape[1]]
                drafts[row, : len(ahead)] = torch.tensor(ahead, dtype=drafts.dtype).to(
                    drafts.device
                )
            return drafts

        self.undo_sabotage, self.in_graphs = ExitStack(), False
        self.undo_sabotage.enter_context(patch.object(speculator, "propose", scripted))
