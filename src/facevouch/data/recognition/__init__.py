"""Face images labelled by identity, and verification pair lists."""
