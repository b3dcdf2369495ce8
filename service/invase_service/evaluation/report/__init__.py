"""The HTML report of `invase audit`, and the templates and charts that both reports use."""
