"""Plans a cell, launches its runs, and hands the histories to the checks."""
