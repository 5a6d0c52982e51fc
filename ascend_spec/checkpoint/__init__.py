"""Finds what is wrong with a draft checkpoint, with no NPU and no engine."""
