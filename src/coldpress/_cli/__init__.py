"""The `coldpress` command: arguments and display, nothing else."""
