"""What the commands show: in the terminal, in a window, and as videos."""
