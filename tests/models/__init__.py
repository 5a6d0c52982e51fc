"""Tiny checkpoints. A module named as a `Setup.family` has `build(folder, setup)`, which returns
the folders of the target and of the draft. The other families are those of tiny_models.py."""
