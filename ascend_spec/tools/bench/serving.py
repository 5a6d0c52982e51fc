"""The `vllm serve` line for a setting that `bench` has timed."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from ascend_spec.config import SECTION
from ascend_spec.tools.json_flags import ADDITIONAL, COMPILATION, SPECULATIVE, JsonFlag


@dataclass(frozen=True)
class Serving:
    model: str = "TARGET"
    draft: str | None = None
    method: str = "mtp"
    flags: Sequence[str] = ()  # those that the user gave for vLLM

    def flags_for(
        self,
        k: int,
        pcp: int,
        batches: Set[int],
        adaptive: bool | None = None,
        no_wait: bool = False,
    ) -> list[str]:
        """Each JSON flag comes once, with the user's settings and ours.

        `adaptive` is None for a launch that cannot adapt.
        """
        draft = {"model": self.draft} if self.draft else {}
        switched_off = {"adaptive": adaptive is False, "wait_for_lengths": no_wait}
        options = {name: False for name, is_off in switched_off.items() if is_off}
        changes: dict[str, dict[str, object]] = {
            SPECULATIVE: {"method": self.method, **draft, "num_speculative_tokens": k},
            ADDITIONAL: {SECTION: {"enabled": True} | options},
        }
        if not adaptive and not any(
            "capture-size" in flag.replace("_", "-") for flag in self.flags
        ):
            smaller = {2**power for power in range(max(batches).bit_length())}  # to bound padding
            rows = [(k + 1) * batch for batch in sorted({*batches, *smaller})]
            changes[COMPILATION] = {"cudagraph_capture_sizes": rows}
        words = [*self.flags, *["--prefill-context-parallel-size", str(pcp)] * (pcp > 1)]
        for name, own in changes.items():
            given = JsonFlag.find(name, words)
            words = given.other_words + given.words(**own)
        return words
