"""`tallygate demo`: a real gateway and ledger in a temporary home, with scripted providers."""
