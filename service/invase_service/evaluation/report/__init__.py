"""What the pages of both audits share, and the page of an audit on a file."""
