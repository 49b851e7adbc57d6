"""What `explain` and the profiler are made of. They watch flushes, and change no result."""
