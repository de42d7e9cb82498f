"""From sources and files to packed batches. This file imports nothing, so that `files` loads quickly."""
