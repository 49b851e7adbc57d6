"""The loader's parts. Programs reach into `collate` and `worker`, so those have PyTorch's paths."""
