"""Parsers for label cells that hold more than one value: sets of labels, entities and answers."""
