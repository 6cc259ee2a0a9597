"""What is worked out from a finished plan: device calls, what is on disk, and what adapters and plots need."""
