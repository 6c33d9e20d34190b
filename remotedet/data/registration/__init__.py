"""Two cameras brought onto one grid."""
