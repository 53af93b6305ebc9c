"""One module for each command, which parses the arguments, calls the library and prints the result.

A command imports the library inside its function, so that `--help` and usage errors do not load TensorFlow.
"""
