"""Where to look, which way is up, and which candidates are the spine."""
