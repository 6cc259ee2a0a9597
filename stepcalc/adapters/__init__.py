"""Code that executes a plan. Import the adapter that you need: each loads its framework."""
