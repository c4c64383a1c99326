"""Where a rank takes hold of other libraries. Nothing here knows what its listeners are for."""
