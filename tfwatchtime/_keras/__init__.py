"""Base layers, graph ops and adapters shared by the higher packages. `private/` has every use of a private API."""
