"""The host's classes, for annotations alone. Importing some of them would load the whole worker."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput as ScheduledStep
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm_ascend.attention.attention_v1 import AscendAttentionBackendImpl as AttentionBackend
    from vllm_ascend.attention.attention_v1 import AscendMetadata as AttentionMetadata
    from vllm_ascend.worker.model_runner_v1 import NPUModelRunner as Runner
    from vllm_ascend.worker.worker import NPUWorker as Worker
else:
    AttentionBackend = AttentionMetadata = Runner = ScheduledStep = Scheduler = Worker = object

__all__ = [
    "AttentionBackend",
    "AttentionMetadata",
    "Runner",
    "ScheduledStep",
    "Scheduler",
    "Worker",
]
