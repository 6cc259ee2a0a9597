"""What Accelerate, the Trainer and the tools built on them share."""
