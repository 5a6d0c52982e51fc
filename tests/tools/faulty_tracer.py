"""The tracer of `compare`, in an engine whose graphs can be given a fault."""

from ascend_spec.observe.tracer import Tracer
from tests.harness.sabotage import Saboteur


class FaultyTracer(Tracer, Saboteur):
    pass
