"""From a trained model to the graph that inference runs."""
