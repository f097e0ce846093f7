"""Building blocks of a video transformer. Tokens are (B, T, N, D), and token 0 is the class token."""
