"""The host's classes, for annotations alone. Importing some of them would load the whole worker."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm_ascend.worker.v2.input_batch import AscendInputBatch as Batch
    from vllm_ascend.worker.v2.model_runner import NPUModelRunner as Runner
    from vllm_ascend.worker.worker import NPUWorker as Worker
else:
    Batch = Runner = Scheduler = Worker = object

__all__ = ["Batch", "Runner", "Scheduler", "Worker"]
