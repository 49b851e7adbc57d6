"""GPUs: one small interface (`driver`), its two drivers, and the memory and programs that they share."""
