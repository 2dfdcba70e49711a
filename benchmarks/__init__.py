"""`make bench`. Each module measures one thing and prints a Markdown table."""
