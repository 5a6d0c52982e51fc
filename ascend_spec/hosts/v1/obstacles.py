"""What keeps the options `lookup` and `adaptive` off on this host. See common/defaults.py."""

from collections.abc import Iterator

from vllm.config import VllmConfig

from ascend_spec.hosts.common.defaults import shared_doubts
from ascend_spec.hosts.common.support import Rule


def _against_the_lookup(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    yield limits, "the host's own loop on vllm-ascend 0.23"


def _against_adapting(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    yield True, "vllm-ascend 0.23, whose graphs all have one width"


def _doubts(config: VllmConfig, limits: list[str]) -> Iterator[Rule]:
    return shared_doubts(config)


CONFLICTS = {"lookup": _against_the_lookup, "adaptive": _against_adapting}
DOUBTS = dict.fromkeys(CONFLICTS, _doubts)
