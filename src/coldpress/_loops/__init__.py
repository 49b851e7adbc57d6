"""The portable kernels: a scalar body under map, reduce or scan, and strided copies. They work on views."""
