"""What every library carries besides its kernels, in the kernel language: a C interface over a small machine."""
