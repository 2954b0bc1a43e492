"""Accuracy and speed. Each figure in the docs comes from a script here."""
