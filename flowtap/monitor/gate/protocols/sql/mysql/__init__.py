"""The SQL of MySQL and MariaDB, where it differs from PostgreSQL's."""
