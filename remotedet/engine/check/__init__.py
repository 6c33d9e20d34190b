"""The check verb."""
