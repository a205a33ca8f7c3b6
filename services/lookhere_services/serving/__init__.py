"""From a request to a reply: queue, cache, batches and gRPC. It knows no model."""
