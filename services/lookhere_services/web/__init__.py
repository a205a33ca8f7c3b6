"""An HTTP/JSON API over the two gRPC services, and a page to play on."""
