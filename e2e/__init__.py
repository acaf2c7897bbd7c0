"""Tests that drive the real `tallygate` command over real sockets."""
