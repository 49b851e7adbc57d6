"""What goes wrong between processes. The names are PyTorch's."""


class DistError(RuntimeError):
    """Ranks disagree about what to do, or one does not come."""

    __module__ = "coldpress.distributed"


class DistBackendError(DistError):
    """MPI or NCCL reported an error."""

    __module__ = "coldpress.distributed"


class DistNetworkError(DistError):
    """A rank does not answer: it has died, or cannot be reached."""

    __module__ = "coldpress.distributed"
