"""The program behind `interop/run`."""
