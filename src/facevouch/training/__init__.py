"""Training: one loop, the tasks that it runs, and the recipes that describe them."""
