"""An HTML page that explains a verdict. Only the relevance maps of the liveness model need PyTorch."""
