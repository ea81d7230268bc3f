"""Read HTTP/2 and gRPC, as requests of the same rules as HTTP/1."""
