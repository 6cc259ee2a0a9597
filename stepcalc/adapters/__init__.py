"""Code that executes a plan. Import the adapter that you need: each imports its framework."""
