"""Pure geometry: from landmarks to curves, levels and status."""
