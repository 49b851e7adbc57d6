"""The tasks on text: classifying it, tagging it, rewriting it and continuing it."""
