"""The plugin's options: `--additional-config '{"ascend_spec": {...}}'`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

SECTION = "ascend_spec"
MAX_POSITIONS = 15  # the attention op takes at most 16 query rows for a decode
LONGEST_WINDOW = 2**31 - 1  # the kernels count tokens in int32
ON_BY_DEFAULT = ("lookup", "adaptive")


class UnsupportedSetup(ValueError):
    """The launch asks for something that ascend-spec does not do."""


@dataclass(frozen=True)
class Options:
    enabled: bool = False
    audit: bool = False
    wait_for_lengths: bool | None = None  # by default only a block draft waits
    draft_window: int | None = None
    check_host: bool = True
    # These two are on wherever they can apply, unless they are given.
    lookup: bool | None = None
    adaptive: bool | None = None
    sampling_kernel: bool | None = None  # by default on 0.23, and not on 0.35

    def __post_init__(self) -> None:
        optional = (*ON_BY_DEFAULT, "sampling_kernel", "wait_for_lengths")
        given = [name for name in optional if getattr(self, name) is not None]
        for name in ("enabled", "audit", "check_host", *given):
            if not isinstance(value := getattr(self, name), bool):
                raise UnsupportedSetup(f"{SECTION}.{name} must be true or false, not {value!r}.")
        window = self.draft_window
        if window is not None and (type(window) is not int or not 1 <= window <= LONGEST_WINDOW):
            raise UnsupportedSetup(
                f"{SECTION}.draft_window must be a number of tokens from 1 to {LONGEST_WINDOW}, "
                f"not {window!r}."
            )

    @classmethod
    def parse(cls, additional_config: object) -> "Options":
        if not isinstance(additional_config, Mapping):
            return cls()
        example = f'Write {{"{SECTION}": {{"enabled": true}}}}.'
        for key in additional_config:
            if key != SECTION and str(key).lower().replace("-", "_").startswith(SECTION):
                raise UnsupportedSetup(f"additional config has the key {key!r}. {example}")
        section = additional_config.get(SECTION, {})
        if not isinstance(section, Mapping):
            raise UnsupportedSetup(f"{SECTION} must be an object, not {section!r}. {example}")
        known = [field.name for field in fields(cls)]
        if unknown := [key for key in section if key not in known]:
            raise UnsupportedSetup(f"{SECTION} has no option {unknown[0]!r}. It takes: {known}.")
        if section and "enabled" not in section:
            raise UnsupportedSetup(f"{SECTION} sets {list(section)}, but not enabled. {example}")
        return cls(**section)
