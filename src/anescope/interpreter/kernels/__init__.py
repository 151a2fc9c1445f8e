"""One kernel for each MIL op, grouped by family. Importing this package registers them all."""
