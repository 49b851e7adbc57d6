"""What `coldpress convert` and `coldpress inspect` do with a model's file."""
