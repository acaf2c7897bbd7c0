"""How `tallygate show` looks in a terminal or a pipe."""
