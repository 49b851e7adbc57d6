"""Training and predicting from files."""
