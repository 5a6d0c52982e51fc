"""The `ascend-spec` command."""
