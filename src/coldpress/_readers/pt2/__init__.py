"""The .pt2 archives of `torch.export`: a graph of ATen's operators in JSON, and its tensors."""

from __future__ import annotations

import contextlib
import re
import zipfile

from ..archives import first_member
from ..files import Format, Kind, Source

PROGRAM = re.compile(r"(|.*/)(?:models/([^/]+)\.json|serialized_exported_program\.json)")
_MEMBER = re.compile(r"(.*/)?(data/(weights|constants)/.*|models/.*\.json|archive_format|serialized_\w+\.(json|pt))")


def _recognise(source: Source) -> Kind | None:
    name = first_member(source)
    if name and not _MEMBER.fullmatch(name):
        with contextlib.suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(source.path) as archive:
            name = next(filter(PROGRAM.fullmatch, archive.namelist()), "")
    return "model" if _MEMBER.fullmatch(name) else None


FORMAT = Format("torch.export", _recognise, suffixes=(".pt2",))
