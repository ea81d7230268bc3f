"""The filter language's fields, values and syntax, of which a `Flow` is made."""
