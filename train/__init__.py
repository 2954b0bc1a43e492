"""Fit the S2D-VLI VLDet network."""
