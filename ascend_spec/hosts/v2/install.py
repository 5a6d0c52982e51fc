"""This host's hooks. It is imported with the plugin off too, so it imports nothing of the host."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import wrapt

from ascend_spec.config import SECTION, Options
from ascend_spec.core.depths import Depth
from ascend_spec.hosts.common import engine_core, fixing
from ascend_spec.hosts.common.switch import hook, is_on
from ascend_spec.hosts.common.wrapping import around, then
from ascend_spec.hosts.v2.host_types import Runner, Worker
from ascend_spec_graph.patching import temporarily

if TYPE_CHECKING:
    from vllm import EngineArgs
    from vllm.config import ModelConfig, VllmConfig
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine.core import EngineCore

    from ascend_spec.hosts.v2.pacing import Widening

_OF_ANY_LAUNCH = (
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner.load_model",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner.initialize_kv_cache",
)
_OF_ANY_SPECULATOR = (
    "vllm.config.vllm:VllmConfig._limit_max_model_len_to_draft",
    "vllm.model_executor.model_loader.base_loader:BaseModelLoader.create_model",
    "vllm.v1.worker.gpu.model_runner:GPUModelRunner.sample_tokens",
    "vllm_ascend.platform:NPUPlatform._select_attn_backend_cls",
)
_OF_OUR_DRAFTER = (
    "vllm.v1.worker.gpu.dp_utils:sync_cudagraph_and_dp_padding",
    "vllm.v1.worker.gpu.pcp_manager:PCPManager._iter_rank_chunks",
    "vllm.v1.worker.gpu.pcp_manager:PCPManager._build_batch_layout",
    "vllm.v1.worker.gpu.spec_decode.speculator:DraftModelSpeculator.sample_draft",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward_impl",
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.full_graph_fia",
    "vllm_ascend.attention.mla_v1:AscendMLAImpl.forward",
    "vllm_ascend.attention.mla_v1:AscendMLAImpl._forward_decode",
    "vllm_ascend.compilation.updatable_graph:UpdatableGraph.register_task",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner._can_skip_spec_cpu_length_sync",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner._update_seq_lens_cpu",
    "vllm_ascend.worker.v2.pcp_manager:AscendPCPManager.build_attention_context",
    "vllm_ascend.worker.v2.pcp_manager:AscendPCPManager.partition_batch",
)
_OF_BLOCKS = (
    "vllm.v1.worker.gpu.spec_decode.dflash.speculator:DFlashSpeculator.capture",
    "vllm.v1.worker.gpu.spec_decode.dflash.speculator:DFlashSpeculator.propose",
)
_OF_BLOCKS_WITH_NO_WAIT = (
    "vllm_ascend.attention.attention_v1:AscendAttentionBackendImpl.forward",
    "vllm_ascend.attention.attention_v1:AscendAttentionMetadataBuilder.build",
    "vllm_ascend.attention.attention_v1:FIAParamProvider.resolve",
    "vllm_ascend.attention.utils:_select_seq_lens",
    "vllm_ascend.worker.v2.model_runner:NPUModelRunner._update_seq_lens_cpu",
)
OF_ADAPTING = (  # if one has changed, K stays fixed
    "vllm.config.vllm:VllmConfig.get_decode_cudagraph_query_lens",
    "vllm.v1.core.sched.async_scheduler:AsyncScheduler._update_after_schedule",
    "vllm.v1.core.sched.scheduler:Scheduler._request_remaining_blocks",
    "vllm.v1.core.sched.scheduler:Scheduler.schedule",
    "vllm.v1.worker.gpu.cudagraph_utils:CudaGraphManager._init_candidates",
)
RELIES_ON = (
    *(*_OF_ANY_LAUNCH, *_OF_ANY_SPECULATOR, *_OF_OUR_DRAFTER),
    *(*_OF_BLOCKS, *_OF_BLOCKS_WITH_NO_WAIT, *OF_ADAPTING),
)


def relied_on(config: "VllmConfig") -> tuple[str, ...]:
    from ascend_spec.hosts.common import traits, who_drafts
    from ascend_spec.hosts.v2 import support

    used = {
        _OF_ANY_LAUNCH: True,
        _OF_ANY_SPECULATOR: traits.speculates(config),
        _OF_OUR_DRAFTER: who_drafts.we_do(config),
        _OF_BLOCKS: traits.drafts_blocks(config),
        _OF_BLOCKS_WITH_NO_WAIT: support.drafts_blocks_with_no_wait(config),
    }
    return tuple(name for names, applies in used.items() if applies for name in names)


def admit_our_key() -> None:
    wrapt.register_post_import_hook(_hide_our_key, "vllm_ascend.observability.runtime_config")


def install() -> None:
    hook("vllm.v1.worker.worker_base", "WorkerBase.__init__", _prepare_worker)
    hook("vllm.config.vllm", "VllmConfig._limit_max_model_len_to_draft", _keep_context)
    engine_core.install()
    fixing.install("vllm.entrypoints.launchers.api_server.entry")


def launch(engine_args: "EngineArgs", create: Callable[[], "VllmConfig"]) -> "VllmConfig":
    """In the front end, with the plugin on. vLLM may yet fork, so this starts no thread."""
    from ascend_spec.hosts.common import default_k, pair, who_drafts

    with default_k.filled_in(engine_args, _may_adapt):
        config = create()
    who_drafts.decide(config)
    pair.check_in_front_end(config)
    fixing.apply_to_front_end(config)
    return config


def _may_adapt(engine_args: "EngineArgs", model: "ModelConfig") -> bool:
    """A guess, since K is needed before the config that decides it exists. See obstacles.py."""
    from ascend_spec.hosts.v2.obstacles import has_untested_layers

    given = Options.parse(engine_args.additional_config).adaptive
    shares_experts = engine_args.data_parallel_size > 1 and model.is_moe
    is_split = engine_args.decode_context_parallel_size > 1
    return (
        not (shares_experts or is_split or has_untested_layers(model)) if given is None else given
    )


def pace(core: "EngineCore", scheduler: "Scheduler") -> "Widening | None":
    """In the engine core, once the workers have their graphs."""
    from ascend_spec.hosts.common import pins
    from ascend_spec.hosts.v2.pacing import Pacing, Widening

    by_worker: list[list[tuple[Depth, int]]] = core.collective_rpc("ascend_spec_reaches")
    if reaches := by_worker[-1]:
        return Pacing(scheduler, {Depth(*depth): reqs for depth, reqs in reaches})
    has_table = scheduler.dynamic_sd_lookup is not None
    return Widening(scheduler) if has_table and not pins.changed(OF_ADAPTING) else None


def _hide_our_key(settings: Any) -> None:
    """The host rejects any key of `additional_config` that is neither its own nor in this set."""
    settings.ADDITIONAL_CONFIG_STRIP_KEYS = {*settings.ADDITIONAL_CONFIG_STRIP_KEYS, SECTION}


def _keep_context(shorten: Callable[[], None], config: "VllmConfig", *unused: object) -> None:
    """vLLM cuts it to the draft's rotary table. We enlarge a known draft's, or refuse the launch."""
    if is_on(config):
        from ascend_spec.hosts.common import pair

        if pair.is_known(config):
            return
    shorten()


def _prepare_worker(init: Callable[..., None], worker: Worker, args: tuple, kwargs: dict) -> None:
    """NPUWorker gets here after applying its own patches, and before it builds the runner."""
    init(*args, **kwargs)
    if not is_on(config := worker.vllm_config):
        return
    from ascend_spec.hosts.common import pair, workers

    workers.prepare(worker, relied_on(config))
    if pair.is_known(config):
        _complete_draft_config(config)
    _wrap_runners()
    worker.ascend_spec_reaches = lambda: worker.model_runner.reaches()


def _complete_draft_config(config: "VllmConfig") -> None:
    from ascend_spec.hosts.common import pair

    family, stored = pair.family_of(config)
    draft = config.speculative_config.draft_model_config.hf_config
    if family.method == "eagle3" and stored.given_layer_ids:
        # Inside `eagle_config`, this host would size the draft by them, and take its default layers.
        draft.eagle_aux_hidden_state_layer_ids = stored.given_layer_ids
    pair.complete_draft_config(config)


@functools.cache
def _wrap_runners() -> None:
    from vllm_ascend.worker.v2 import model_runner, spec_decode

    from ascend_spec.hosts.common import who_drafts
    from ascend_spec.hosts.v2.support import REPLACEMENTS

    def build(init: Callable[..., None], runner: Runner, args: tuple, kwargs: dict) -> None:
        if not is_on(config := args[0]):  # a later engine in the same process
            return init(*args, **kwargs)
        is_ours, stock = who_drafts.we_do(config), spec_decode._UPSTREAM_TO_ASCEND_SPECULATOR
        classes = stock | REPLACEMENTS if is_ours else stock
        with temporarily(spec_decode, "_UPSTREAM_TO_ASCEND_SPECULATOR", classes):
            init(*args, **kwargs)
        then(runner, "load_model", functools.partial(fixing.apply_to_models, runner))
        then(runner, "initialize_kv_cache", functools.partial(fixing.apply_to_runner, runner))
        _surround_speculator(runner, is_ours)
        _vary_widths(runner, is_ours)

    wrapt.wrap_function_wrapper(model_runner, "NPUModelRunner.__init__", build)


def _surround_speculator(runner: Runner, is_ours: bool) -> None:
    from ascend_spec.core.stats import DraftStats
    from ascend_spec.hosts.common import pair
    from ascend_spec.hosts.common.loading import load_watched
    from ascend_spec.hosts.v2 import support
    from ascend_spec.hosts.v2.after_drafts import AfterDrafts
    from ascend_spec.hosts.v2.blocks import WithoutAWait

    if (speculator := runner.speculator) is None:
        runner.draft_stats = DraftStats
        return
    layer = AfterDrafts(runner, is_ours)
    runner.draft_stats = lambda: layer.stats
    if is_ours:
        speculator.runner, speculator.lookup = runner, layer.lookup

    def load(stock: Callable[..., Any], target: Any, *layer_names: object) -> object:
        return load_watched(runner.vllm_config, lambda: stock(target, *layer_names), target)

    if support.drafts_blocks_with_no_wait(runner.vllm_config):
        then(runner, "initialize_kv_cache", functools.partial(WithoutAWait, runner))
    if pair.is_known(runner.vllm_config):
        around(speculator, "load_draft_model", load)


def _vary_widths(runner: Runner, is_ours: bool) -> None:
    from ascend_spec.hosts.common import who_drafts
    from ascend_spec.hosts.v2.widths import Widths

    runner.reaches = list
    if not who_drafts.has("adaptive", config := runner.vllm_config):
        return
    # From the config, since a pipeline's earlier stages have no speculator.
    is_greedy = config.speculative_config.draft_sample_method != "probabilistic"
    widths = Widths(runner, is_ours and is_greedy and who_drafts.has("lookup", config))
    runner.reaches = lambda: list(widths.reaches().items())
    if is_ours and runner.speculator:
        runner.speculator.widths = widths
