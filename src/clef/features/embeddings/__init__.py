"""Frozen condition embeddings: from words, a graph, sentences, proteins or the user's own file."""
