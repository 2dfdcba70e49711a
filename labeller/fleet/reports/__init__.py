"""One module for each report. Its `build_report` is a pure function from nodes to text."""
