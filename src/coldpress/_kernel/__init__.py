"""The kernel language: its IR, its interpreter and its LLVM emitter. It knows no tensors."""
