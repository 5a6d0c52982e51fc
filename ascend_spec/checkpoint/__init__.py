"""Reads a draft's files and holds the rules that all families share. It needs no NPU or engine."""
