"""Tests of the REST API. They need no servers, as their ports stay unbound."""
