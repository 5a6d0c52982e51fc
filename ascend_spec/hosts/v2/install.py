"""This host's hooks. It is imported with the plugin off too, so it imports nothing of the host."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import wrapt

from ascend_spec.config import SECTION
from ascend_spec.hosts.common import fixes
from ascend_spec.hosts.common.switch import hook, is_on
from ascend_spec.hosts.common.wrapping import around
from ascend_spec.hosts.v2.host_types import Runner, Worker

if TYPE_CHECKING:
    from vllm import EngineArgs
    from vllm.config import VllmConfig

RELIES_ON = (
    "vllm.config.vllm:VllmConfig._limit_max_model_len_to_draft",
    "vllm.model_executor.model_loader.base_loader:BaseModelLoader.create_model",
    "vllm.v1.worker.gpu.spec_decode.target_dependent_ar.speculator:TargetDependentARSpeculator.propose",
    "vllm.v1.worker.gpu.spec_decode.target_dependent_ar.speculator:TargetDependentARSpeculator._prefill",
    "vllm.v1.worker.gpu.spec_decode.autoregressive.speculator:AutoRegressiveSpeculator._run_multi_step_decode",
    "vllm.v1.worker.gpu.spec_decode.autoregressive.speculator:AutoRegressiveSpeculator._multi_step_decode",
    "vllm.v1.worker.gpu.spec_decode.speculator:DraftModelSpeculator._copy_request_inputs",
    "vllm_ascend.worker.v2.spec_decode.target_dependent_ar.speculator:AscendTargetDependentARSpeculator.capture",
    "vllm_ascend.worker.v2.spec_decode.target_dependent_ar.speculator:AscendTargetDependentARSpeculator._multi_step_decode",
    "vllm_ascend.worker.v2.spec_decode.target_dependent_ar.speculator:AscendTargetDependentARSpeculator.build_fia_params",
    "vllm_ascend.worker.v2.spec_decode.target_dependent_ar.aclgraph:AutoRegressiveAclGraphManager.capture",
    "vllm_ascend.worker.v2.spec_decode.target_dependent_ar.aclgraph:AutoRegressiveAclGraphManager.run_fullgraph",
    "vllm_ascend.worker.v2.pcp_manager:AscendPCPManager.partition_batch",
    "vllm_ascend.worker.v2.pcp_manager:AscendPCPManager._pad_hidden_restore_idx",
    "vllm.v1.worker.gpu.pcp_manager:PCPManager.prepare_draft_prefill",
    "vllm.v1.worker.gpu.cudagraph_utils:CudaGraphManager.dispatch",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_impl",
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_decode",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner._update_seq_lens_cpu",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner.load_model",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner.initialize_kv_cache",
)


def admit_our_key() -> None:
    wrapt.register_post_import_hook(_hide_our_key, "vllm_ascend.observability.runtime_config")


def install() -> None:
    hook("vllm.v1.worker.worker_base", "WorkerBase.__init__", _prepare_worker)
    hook("vllm.config.vllm", "VllmConfig._limit_max_model_len_to_draft", _keep_context)
    fixes.install("vllm.entrypoints.launchers.api_server.entry")


def launch(engine_args: "EngineArgs", create: Callable[[], "VllmConfig"]) -> "VllmConfig":
    """In the front end, with the plugin on. vLLM may yet fork, so this starts no thread."""
    from ascend_spec.hosts.common import pair, refusals
    from ascend_spec.hosts.v2 import support

    refusals.check_speculative_keys(engine_args.speculative_config or {})
    config = create()
    support.check_setup(config)
    pair.check_in_front_end(config)
    fixes.apply_to_front_end(config)
    return config


def _hide_our_key(settings: Any) -> None:
    """The host rejects any key of `additional_config` that is neither its own nor in this set."""
    settings.ADDITIONAL_CONFIG_STRIP_KEYS = {*settings.ADDITIONAL_CONFIG_STRIP_KEYS, SECTION}


def _keep_context(shorten: Callable[[], None], config: "VllmConfig", *unused: object) -> None:
    """vLLM cuts it to the draft's rotary table. We enlarge that table, or refuse the launch."""
    if not is_on(config):
        shorten()


def _prepare_worker(init: Callable[..., None], worker: Worker, args: tuple, kwargs: dict) -> None:
    """NPUWorker gets here after applying its own patches, and before it builds the runner."""
    init(*args, **kwargs)
    if not is_on(config := worker.vllm_config):
        return
    from vllm.logger import logger

    from ascend_spec.hosts.common import pair
    from ascend_spec.hosts.v2 import support

    support.check_setup(config)  # again: a program can build its VllmConfig without EngineArgs
    for left_out in fixes.check_host(config, RELIES_ON):
        logger.warning(left_out)
    pair.check_in_worker(config)
    fixes.apply_to_worker(worker)
    _complete_draft_config(config)
    _replace_speculator()
    worker.ascend_spec_stats = lambda: worker.model_runner.speculator.stats.report()


def _complete_draft_config(config: "VllmConfig") -> None:
    from ascend_spec.hosts.common import pair

    family, stored = pair.family_of(config)
    draft = config.speculative_config.draft_model_config.hf_config
    if family.method == "eagle3" and stored.given_layer_ids:
        # Inside `eagle_config`, this host would size the draft by them, and take its default layers.
        draft.eagle_aux_hidden_state_layer_ids = stored.given_layer_ids
    pair.complete_draft_config(config)


@functools.cache
def _replace_speculator() -> None:
    from vllm_ascend.worker.v2 import model_runner, spec_decode

    from ascend_spec.hosts.v2.support import REPLACEMENTS

    def build(init: Callable[..., None], runner: Runner, args: tuple, kwargs: dict) -> None:
        if not is_on(args[0]):  # a later engine in the same process
            return init(*args, **kwargs)
        with patch.dict(spec_decode._UPSTREAM_TO_ASCEND_SPECULATOR, REPLACEMENTS):
            init(*args, **kwargs)
        runner.speculator.runner = runner
        around(runner, "load_model", _then(fixes.apply_to_models, runner))
        around(runner, "initialize_kv_cache", _then(fixes.apply_to_runner, runner))

    wrapt.wrap_function_wrapper(model_runner, "NPUModelRunner.__init__", build)


def _then(apply: Callable[[Runner], None], runner: Runner) -> Callable[..., None]:
    def wrapper(stock: Callable[..., None], *args: object, **kwargs: object) -> None:
        stock(*args, **kwargs)
        apply(runner)

    return wrapper
