"""One record for each op, from which `ops/test_records.py` derives every check. Each file here is a family."""

import importlib
import pkgutil

from .base import RECORDS

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
