"""Files that users copy into their own programs."""
