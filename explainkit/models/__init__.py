"""Trained and wrapped models behind one interface."""
