"""The training loop, a run around it, and checkpoints."""
