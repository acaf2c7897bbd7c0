"""Two separate, pure steps: an error gets a kind, and a kind and a situation get a decision."""
