"""Tables, plots and the HTML report of a scored run."""
