"""Prediction quality, agreement with the truth, and faithfulness."""
