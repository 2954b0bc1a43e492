"""The `vldet` command."""
