"""Translations from each framework's own arguments to a Plan. None imports its framework."""
