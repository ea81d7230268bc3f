"""What the server decides, as functions that do no I/O."""
