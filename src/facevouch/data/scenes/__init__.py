"""An image with its face, and occluders to render on it. Liveness and recognition both use these."""
