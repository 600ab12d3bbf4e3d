"""Tokenizers and embeddings, against their references."""
