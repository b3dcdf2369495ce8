"""The OpenAPI document, which is also the text of /docs."""
