"""The append-only record in Postgres: events, their content, and projections of them."""
