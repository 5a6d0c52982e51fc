"""Engines of 0.35 with the plugin's defaults, and a die in the place of the rule that adapts K."""

import functools
import random
from dataclasses import dataclass, fields, make_dataclass

from ascend_spec.core import adaptive
from tests.harness.engine import Setup


@dataclass(frozen=True)
class Adaptive(Setup):
    """Neither option is given, so both are on."""

    most_reqs: int = 6

    def __str__(self):
        return f"adaptive+{super().__str__()}"

    def arguments(self, target, draft):
        own = super().arguments(target, draft) | {"max_num_seqs": self.most_reqs}
        for option in ("lookup", "adaptive"):
            del own["additional_config"]["ascend_spec"][option]
        sizes = {"decode_cudagraph_capture_request_sizes": list(range(1, self.most_reqs + 1))}
        graphs = own["compilation_config"]
        if self.mode == "FULL_DECODE_ONLY":
            own["compilation_config"] = {"cudagraph_mode": self.mode} | sizes
        elif self.mode != "NONE":
            graphs |= sizes | {"prefill_cudagraph_capture_token_sizes": [16]}
            del graphs["cudagraph_capture_sizes"]
        return own


@functools.cache
def _with_defaults(kind):
    own = [(each.name, each.type, each.default) for each in fields(kind)]
    return make_dataclass(f"Adaptive{kind.__name__}", own, bases=(Adaptive, kind), frozen=True)


def with_defaults(setup):
    return _with_defaults(type(setup))(**vars(setup))


def _steer(seed, turn, only):
    from ascend_spec.hosts.common import engines
    from ascend_spec.observe import session

    pacer, die = engines.engine_core(session.engine).ascend_spec_pacing.pacer, random.Random(seed)

    def choose(reqs):
        depths = [n for n, reach in enumerate(pacer._reaches) if reqs <= reach]
        return pacer.depths.index(only) if only else die.choice(depths)

    adaptive._TURN, pacer._turn_left, pacer._choose = turn, 0, choose
    pacer._current = choose(1)
    return pacer.depths


def steer(bench, seed=0, turn=2, only=None):
    """Returns the depths that the engine has."""
    return bench.engine.submit(_steer, seed, turn, only)
