"""Questions that are asked of a finished plan: about its checkpoints, and its device calls."""
