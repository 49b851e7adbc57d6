"""A model as a native library. `docs/architecture.md` describes the stages.

`replaying` runs a capture again with symbolic sizes, `planning` makes launches of that, and `routines` lowers each for
every size, with `exploring`'s help. `arena` places buffers, and `assembling` writes it all as code for the small
machine in `runtime`. `objects` and `linking` make the file.
"""
