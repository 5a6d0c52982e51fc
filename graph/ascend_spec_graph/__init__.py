"""Capture and replay of ACL Graphs whose tasks are updated at every replay."""
