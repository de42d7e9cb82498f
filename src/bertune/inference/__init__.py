"""Saved models: storing, loading and predicting. Nothing here needs Lightning or Hydra."""
