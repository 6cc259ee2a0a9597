"""Fresh configurations against the real frameworks that need a venv of their own."""
