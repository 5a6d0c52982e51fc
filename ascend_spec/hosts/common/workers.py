"""What every host's worker does with the plugin on, before it builds its runner."""

from collections.abc import Iterable
from typing import Any

from vllm.logger import logger

from ascend_spec.hosts.common import fixing, pair, who_drafts
from ascend_spec.hosts.common.reports import WorkerReports


def prepare(worker: Any, relied_on: Iterable[str]) -> None:
    """It checks the launch again, since a program can build its VllmConfig without EngineArgs."""
    config = worker.vllm_config
    decision = who_drafts.decide(config)
    for left_out in fixing.check_host(config, relied_on):
        logger.warning(left_out)
    pair.check_in_worker(config)
    fixing.apply_to_worker(worker)
    WorkerReports(worker)
    logger.info("%s", decision)
