"""Reading maps, and fitting them to the grid."""
