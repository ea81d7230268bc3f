"""The methods of `flowtap.client.api.Client`, a module for each resource."""
