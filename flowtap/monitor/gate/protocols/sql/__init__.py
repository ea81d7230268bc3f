"""Find what SQL text does to which tables and rows.

sqlglot is lenient and slow, and what it reads differently from the server would be
a way round the rules. So it never sees the client's text. ``literals`` takes out
comments and values as the server's lexer would, and leaves a skeleton, under which
``plans`` caches the result. ``words`` rewrites a new skeleton in a small vocabulary,
``statements`` sorts its statements, and ``tables`` and ``confinement`` read
sqlglot's tree.
"""
