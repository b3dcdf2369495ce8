"""Which rows the audit gets, and what each counts for: by time, groups, copies and weights."""
