"""``ftc serve``: keep the contracts of every stored policy true."""
