"""Keys, windows and clocks: batches and ticks in, output and changed state out. No I/O, and no reading of clocks."""
