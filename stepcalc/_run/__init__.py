"""From a Run to its plan, and from there to a resume. Start with resolved.py."""
