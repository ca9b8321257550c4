"""Each algorithm says how it makes its model and its trainer. Nothing else tells them apart."""
