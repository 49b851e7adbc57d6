"""Other ways of averaging gradients."""

from . import ddp_comm_hooks
