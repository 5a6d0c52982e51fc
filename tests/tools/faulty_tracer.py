"""The tracer of `compare`, in an engine whose graphs can be given a fault."""

from ascend_spec.observe.tracer import Tracer
from tests.harness.probe_v1 import Probe


class FaultyTracer(Tracer, Probe):
    pass
