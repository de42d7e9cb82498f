"""From predictions and labels to scores, confidence intervals and warnings."""
