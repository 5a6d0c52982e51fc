"""Fills in the flags that were left out: from the baseline, or else with their defaults."""

import os
from argparse import Namespace

from ascend_spec.tools import options
from ascend_spec.tools.accept import DEFAULTS
from ascend_spec.tools.accept.baseline import Baseline, Settings
from ascend_spec.tools.output import status


def fill_in(args: Namespace, baseline: Baseline | None) -> None:
    stored = _stored_flags(args, baseline) if baseline else {}
    taken = {k: v for k, v in stored.items() if getattr(args, k) is None and v is not None}
    if taken:
        flags = [f"{options.flag(name)} {value}" for name, value in taken.items()]
        status(f"From {args.baseline}: {' '.join(flags)}")
    for name, value in (DEFAULTS | taken).items():
        if getattr(args, name) is None and not (name == "k" and args.url):
            setattr(args, name, value)


def _stored_flags(args: Namespace, baseline: Baseline) -> dict[str, object]:
    work, settings = baseline.work, baseline.settings
    stored: dict[str, object] = {"k": None if args.url else work.k, "max_tokens": work.max_tokens}
    if settings is None:  # version 1 does not say where its prompts came from
        return {} if args.update else stored | {"limit": work.prompts}
    stored |= {"temperature": settings.temperature, "loss": settings.loss}
    path = settings.prompts and (args.baseline.resolve().parent / settings.prompts).resolve()
    if not args.prompts or (path and path == args.prompts.resolve()):
        stored |= settings.model_dump(include={"limit", "prompts_field", "prompts_encoding"})
        return stored | {"prompts": path}
    return stored if args.update else stored | {"limit": settings.limit}


def settings_of(args: Namespace) -> Settings:
    """The prompts' path is relative to the baseline, so that the two can be committed together."""
    is_file = args.prompts and args.prompts.is_file()  # and no pipe
    folder = args.baseline.resolve().parent
    return Settings(
        temperature=float(args.temperature),
        loss=args.loss,
        limit=args.limit,
        prompts=os.path.relpath(args.prompts.resolve(), folder) if is_file else None,
        prompts_field=args.prompts_field,
        prompts_encoding=args.prompts_encoding,
    )
