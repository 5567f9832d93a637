"""What every layer uses: errors, limits, arrays, files and threads."""
