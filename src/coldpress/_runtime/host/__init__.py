"""All that Coldpress asks of the operating system, where Linux, macOS and Windows differ. See docs/systems.md."""

from .files import anonymous_file, cache_folder, locked, map_shared, received_file, sendable_file
from .heap import return_memory, use_one_heap
from .machine import (
    allowed_processors,
    cores,
    helper_symbols,
    keep_to,
    symbol_address,
    usable_memory,
    usable_processors,
)
from .processes import (
    CAN_PASS_DESCRIPTORS,
    KILLED,
    SECOND_PRESS_SECONDS,
    UnsupportedSystem,
    allow_most_open_files,
    at_fork,
    end_with_parent,
    repeating_alarm,
    require_posix,
)
