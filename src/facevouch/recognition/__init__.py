"""From a found face to an embedding, and from embeddings to a stored template."""
