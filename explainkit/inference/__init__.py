"""Applying a model to data: choosing graphs, streaming results, and judging explainers."""
