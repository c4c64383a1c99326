"""Pure functions of histories, which the checks share."""
