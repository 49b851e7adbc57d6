"""The layers, by family. `coldpress.nn` is their public home."""
