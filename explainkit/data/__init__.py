"""Graphs in: named data sets, file readers, splits and packed batches."""
