"""Files that come from outside: each reader only parses, and none runs code from what it reads."""
