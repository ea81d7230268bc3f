"""Sort PostgreSQL's functions by what a call needs. Tests ask a real server too."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.sql.lexing import words

#: Built in, and confined to their arguments, the session and the names of things.
HARMLESS: Final = words("""
    _pg_expandarray abs acos age array_agg array_append array_cat array_dims array_fill
    array_length array_lower array_ndims array_position array_positions array_prepend
    array_remove array_replace array_to_json array_to_string array_upper ascii asin atan
    atan2 avg bit_and bit_length bit_or bool_and bool_or btrim cardinality cbrt ceil
    ceiling char_length character_length chr clock_timestamp col_description concat
    concat_ws convert convert_from convert_to corr cos cot count covar_pop covar_samp
    cume_dist current_database current_schemas current_setting date date_bin date_part
    date_trunc daterange decode degrees dense_rank div encode enum_range every exp
    first_value floor format format_type gcd gen_random_uuid generate_series
    generate_subscripts get_byte has_schema_privilege has_table_privilege host
    inet_client_addr inet_server_addr inet_server_port initcap int4range int8range
    isempty isfinite json_agg json_array_elements json_array_elements_text
    json_array_length json_build_array json_build_object json_each json_each_text
    json_extract_path json_extract_path_text json_object json_object_agg
    json_object_keys json_populate_record json_populate_recordset json_strip_nulls
    json_to_record json_to_recordset json_typeof jsonb_agg jsonb_array_elements
    jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object
    jsonb_contains jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all
    jsonb_exists_any jsonb_extract_path jsonb_extract_path_text jsonb_insert
    jsonb_object jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_match
    jsonb_path_query jsonb_path_query_array jsonb_path_query_first jsonb_populate_record
    jsonb_populate_recordset jsonb_pretty jsonb_set jsonb_set_lax jsonb_strip_nulls
    jsonb_to_record jsonb_to_recordset jsonb_typeof justify_days justify_hours
    justify_interval lag last_value lcm lead left length ln log log10 lower lpad ltrim
    make_date make_interval make_time make_timestamp make_timestamptz max md5 min mod
    mode normalize now nth_value ntile num_nonnulls num_nulls numrange obj_description
    octet_length overlay percent_rank percentile_cont percentile_disc
    pg_advisory_unlock_all pg_backend_pid pg_client_encoding pg_collation_is_visible
    pg_encoding_to_char pg_function_is_visible pg_get_constraintdef pg_get_expr
    pg_get_indexdef pg_get_keywords pg_get_serial_sequence pg_get_userbyid
    pg_is_in_recovery pg_table_is_visible pg_type_is_visible pg_typeof phraseto_tsquery
    pi plainto_tsquery position pow power quote_ident quote_literal quote_nullable
    radians random rank regexp_count regexp_instr regexp_like regexp_match
    regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table
    regexp_substr repeat replace reverse right round row_number row_to_json rpad rtrim
    setweight sha224 sha256 sha384 sha512 shobj_description sign sin split_part sqrt
    starts_with statement_timestamp stddev stddev_pop stddev_samp string_agg
    string_to_array string_to_table strpos substr substring sum tan timeofday timezone
    to_char to_date to_hex to_json to_jsonb to_number to_regclass to_regtype
    to_timestamp to_tsquery to_tsvector transaction_timestamp translate trim_array trunc
    ts_headline ts_rank ts_rank_cd tsrange tstzrange unnest upper var_pop var_samp
    variance version websearch_to_tsquery width_bucket
""")
#: Keywords and types that a parenthesis may follow.
SYNTAX: Final = words("""
    between bit by char character coalesce cube decimal escape exists extract filter
    float greatest grouping interval least nullif numeric over rollup row sets time
    timestamp timestamptz trim values varchar varying zone
""")
#: The same in the definition of a table.
OF_DEFINITIONS: Final = words("""
    brin btree enum exclude geography geometry gin gist hash hnsw identity include
    ivfflat key list range reset set spgist vector
""")
#: The columns of what harmless functions return. No built-in function has such a name.
FIELDS: Final = words("* key n ordinality value word x")
#: Their one column is named like their alias.
OF_ONE_COLUMN: Final = words("generate_series generate_subscripts unnest")

#: Matches the other built-in functions that reach beyond their arguments.
is_system: Final = re.compile(
    r"(?:pg|lo|brin|gin|txid|binary_upgrade)_|(?:loread|lowrite|currtid2?|setseed)$"
).match
#: Matches those that run SQL which the gate cannot see.
runs_sql: Final = re.compile(
    r"(?:query|cursor|table|schema|database)_to_xml|ts_stat$|ts_rewrite$|dblink"
    r"|crosstab|connectby$|xpath_table$"
).match
