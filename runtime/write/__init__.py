"""Outputs. Each module loads on first use."""
