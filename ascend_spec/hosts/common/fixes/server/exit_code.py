"""When its engine dies, `vllm serve` shuts down as if asked to, and exits with 0.

A supervisor that restarts on failure then leaves it down.
"""

from collections.abc import Awaitable, Callable

from vllm.engine.protocol import EngineClient

from ascend_spec.hosts.common.wrapping import around

RELIES_ON = (
    "vllm.v1.engine.async_llm:AsyncLLM.shutdown",
    "vllm.entrypoints.launcher:serve_http",
    "vllm.entrypoints.launchers.launcher:serve_http",
)
WITHOUT_IT = "The server exits with 0 even if its engine dies."


async def serve(
    stock: Callable[[], Awaitable[Awaitable[None]]], engine: EngineClient
) -> Awaitable[None]:
    """`stock` serves until it is time to stop, and returns what is left of its shutdown."""
    stopped_while_sound = []

    def note_request(shut_down: Callable[..., None], *args: object, **kwargs: object) -> None:
        stopped_while_sound.append(not engine.errored)
        shut_down(*args, **kwargs)

    async def fail_after(rest: Awaitable[None]) -> None:
        await rest
        raise SystemExit("The engine or one of its workers died. The cause is logged above.")

    around(engine, "shutdown", note_request)
    rest = await stock()
    return fail_after(rest) if engine.errored and not any(stopped_while_sound) else rest
