"""Reading, checking, splitting and tokenising data. This file imports nothing, so that `files` loads quickly."""
