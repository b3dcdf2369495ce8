"""From instances to answers, on arrays. Nothing here knows of HTTP, files or one kind of input."""
