"""Fast versions of single operations."""
