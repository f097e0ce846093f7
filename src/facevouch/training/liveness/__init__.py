"""Training G²V²former."""
