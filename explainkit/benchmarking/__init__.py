"""Grids of training runs: plans, their execution, and tables of their results."""
