"""Backbones, embeddings, pooling and heads."""
