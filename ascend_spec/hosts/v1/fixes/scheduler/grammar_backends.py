"""vLLM picks a grammar backend for each request, but an engine keeps the first that it meets.

vllm-ascend then refuses every grammar of another backend. So one unusual regex, if it comes first,
locks out all ordinary schemas. Here an engine has each backend that it needs: their masks are alike.
"""

import copy
from collections.abc import Callable

from vllm.engine.protocol import EngineClient
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v1.host_types import Scheduler

RELIES_ON = (
    "vllm.v1.engine.input_processor:InputProcessor._validate_params",
    "vllm.v1.structured_output:StructuredOutputManager.grammar_init",
    "vllm.v1.structured_output:StructuredOutputManager._create_grammar",
    "vllm_ascend.patch.platform.patch_structured_output:_patch_sampling_params_validation",
    "vllm_ascend.patch.platform.patch_structured_output:_patch_structured_output_manager",
)
WITHOUT_IT = "A grammar is refused if it needs another backend than the engine's first."


def apply_to_client(engine: EngineClient) -> None:
    inputs = engine.input_processor

    def as_if_first(stock: Callable[..., None], params: object, tasks: object) -> None:
        inputs.structured_outputs_config._vllm_ascend_structured_output_backend = None  # type: ignore[attr-defined]
        stock(params, tasks)

    around(inputs, "_validate_params", as_if_first)


def apply_to_scheduler(scheduler: Scheduler) -> None:
    manager = scheduler.structured_output_manager
    # The copies only compile. They share the manager's tokenizer and its threads.
    unused, compilers = copy.copy(manager), dict[str, StructuredOutputManager]()

    def with_own_backend(stock: Callable[[Request], None], request: Request) -> None:
        name = request.sampling_params.structured_outputs._backend
        if name not in compilers:
            compilers[name] = copy.copy(unused) if compilers else manager  # type: ignore[index]
        if compilers[name] is manager:  # type: ignore[index]
            stock(request)
        else:
            compilers[name].grammar_init(request)  # type: ignore[index]

    around(manager, "grammar_init", with_own_backend)
