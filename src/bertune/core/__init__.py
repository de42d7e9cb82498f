"""What every layer shares: batches, hardware, safe file writing and the terminal."""
