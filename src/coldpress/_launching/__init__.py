"""Starting a job's ranks, watching them, and starting them again."""
