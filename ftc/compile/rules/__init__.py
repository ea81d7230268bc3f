"""The tables that say what each service may do, and the contracts made of them."""
