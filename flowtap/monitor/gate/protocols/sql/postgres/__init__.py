"""PostgreSQL's SQL, where it differs from MySQL's."""
