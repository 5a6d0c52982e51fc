"""A made-up engine for the pacer. As under async scheduling, a step begins before the last ends."""

import math
from dataclasses import dataclass, field

import numpy as np

from ascend_spec.core.adaptive import Pacer
from ascend_spec.core.depths import Depth, plan_graphs


def card(reqs, rows, passes, context=1000):
    """Seconds. Bound by memory for the first 150 rows, and by arithmetic after that."""
    return (math.hypot(20, rows * 0.13) + reqs * context * 6e-5 + passes * (0.7 + reqs / 100)) / 1e3


def cpu(reqs, rows, passes, context=1000):
    """As the emulated NPU is, where the sampler for drafts costs far more than the plain one."""
    return (50 + reqs * (26 if rows == reqs else 64) + 5.5 * rows + 3 * passes) / 1e3


@dataclass(frozen=True)
class Traffic:
    reqs: int
    rates: tuple  # at each position, if those before it were accepted. The last one repeats
    looked_up: float = 0  # the rate past the model's passes
    context: int = 1000
    prompts: float = 0  # the share of steps that hold a prompt too

    def chances(self, depth):
        own = [self.rates[min(at, len(self.rates) - 1)] for at in range(depth.passes)]
        return np.cumprod(own + [self.looked_up] * (depth.drafts - depth.passes))

    def speed(self, cost, depth):
        seconds = cost(self.reqs, self.reqs * depth.width, depth.passes, self.context)
        return (1 + self.chances(depth).sum()) / seconds

    def best_speed(self, cost, most):
        return max(self.speed(cost, Depth.of(drafts)) for drafts in range(most + 1))


@dataclass
class Engine:
    cost: object
    most: int = 7
    seed: int = 0
    noise: float = 0.05
    stalls: float = 0.005  # the share of steps that take ten times as long
    lookup_fills: bool = False
    chosen: list = field(default_factory=list)

    def __post_init__(self):
        self.pacer = Pacer(dict.fromkeys(plan_graphs(self.most, (), self.lookup_fills), 256))
        self.random, self.now, self.running = np.random.default_rng(self.seed), 0.0, None

    def run(self, traffic, steps):
        """Returns each step's speed over that of the best fixed K."""
        for _ in range(steps):
            prompt = int(self.random.integers(50, 1500)) * (self.random.random() < traffic.prompts)
            depth = self.pacer.begin(self.now, traffic.reqs, prompt)
            if self.running:
                self._finish(*self.running)
            self.running = (traffic, prompt, (self.chosen or [Depth.of(0)])[-1], depth)
            self.chosen.append(depth)
        speeds = [traffic.speed(self.cost, depth) for depth in self.chosen[-steps:]]
        return np.array(speeds) / traffic.best_speed(self.cost, self.most)

    def _finish(self, traffic, prompt, verified, drafted):
        reqs, random = traffic.reqs, self.random
        seconds = self.cost(reqs, reqs * verified.width + prompt, drafted.passes, traffic.context)
        seconds *= random.lognormal(0, self.noise) * (10 if random.random() < self.stalls else 1)
        self.now += seconds * (1 if verified == drafted else 1.2)
        accepted = (random.random((reqs, 1)) < traffic.chances(verified)).sum(axis=1)
        self.pacer.end(self.now, [verified.drafts] * reqs, accepted)
