"""Check and evaluate the policies that the API stores."""
