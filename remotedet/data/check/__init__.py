"""What the check verb looks for."""
