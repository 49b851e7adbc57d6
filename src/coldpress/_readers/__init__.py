"""Opening other frameworks' model files as ordinary modules.

A format is one sub-package, found by being here. It has three parts, and the last two load only when a file needs them.

`__init__.py` is light, and defines `FORMAT`, a `files.Format`: how to tell the format from a file's content, and what
its companion files are called.

`reader.py` defines `read(model: Source, weights: Source | None, **options) -> Graph`. It only parses, into the
description in `graph.py`, and its keyword-only parameters are further options of `load_model`. It takes protobuf
through `protobuf.py` and tensors through `arrays.py`, and raises `InputError` for what it knows to be wrong. Any other
error that escapes is reported as damage to the file. It leaves unknown operators in the graph, so that all of them can
be listed at once; `Node.refused` does the same for a setting.

`operators.py` (or a package of that name) defines `OPERATORS`, a `table.Operators` that maps each operator onto our
public ops. `windows.py`, `layers.py`, `plain.py`, `boxes.py` and `regions.py` hold what formats share.

Exporting and converting watch the ops that a run calls, so a table needs nothing more, if it keeps to these rules.

- Sizes are plain integers, and may be used freely.
- Make a tensor whose size follows an input's with our ops (`arange`, `zeros`, `full`), not with NumPy.
- Never bring data to Python (`item`, `tolist`, `if tensor`), nor a size that depends on data. Use `where`, masks,
  `argsort` and slices such as `[:limit]`. What breaks this rule still runs and trains, but is refused by export.
- Take windows, recurrence and suppression from `windows.py` and `layers.py`, which export as single operators.
"""
