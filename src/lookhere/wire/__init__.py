"""Messages to and from the library's types."""
