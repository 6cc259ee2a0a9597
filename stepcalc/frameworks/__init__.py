"""Each framework's own arguments, translated to a Plan. No module here imports its framework."""
