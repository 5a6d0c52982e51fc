"""Runs vLLM for the tools. Only `engine` may be imported outside its child processes."""
