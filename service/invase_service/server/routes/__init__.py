"""The routes: a module for each protocol that callers can speak."""
