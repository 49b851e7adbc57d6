"""`coldpress.quantize`: calibration, and the layers that it puts in a model."""
