"""Find what SQL text does to which tables and rows, in one pass.

Each server has a package. Its ``literals`` takes out comments and values as the
server's lexer would, and leaves a skeleton, under which ``plans`` caches the result.
Its ``tokens`` cuts a new skeleton into words, and its ``statements`` hands each
statement to the module for its kind.

A table can only be named after a reserved word. So every statement, clause and list
of tables is parsed by its grammar, and whatever is left over is refused. An expression
is only searched, for subqueries, calls, and reserved words that do not belong in it.
"""
