"""Follow a shell script as far as its text decides, and never run any of it."""
