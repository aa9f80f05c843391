"""The cache of features, and the faiss indexes of a corpus."""
