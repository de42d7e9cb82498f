"""Tasks have no weights. They turn a network's outputs into answers and scores."""
