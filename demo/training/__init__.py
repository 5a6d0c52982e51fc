"""Trains the demo draft. demo/draft/README.md has the commands."""
