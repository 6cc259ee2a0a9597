"""Config files as plain data. Nothing here knows a framework."""
