"""Code that the candidates, graph and matching stages share."""
