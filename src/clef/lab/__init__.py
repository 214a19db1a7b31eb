"""A local web page over runs and fitted studies. It needs the `lab` extra."""
