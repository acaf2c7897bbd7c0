"""What is read back from the ledger: history, bills, exports and replay bundles."""
