"""`report.html`: the audit as one self-contained page."""
