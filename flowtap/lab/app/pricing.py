"""A gRPC service that keeps prices in PostgreSQL, beside the customers' cards."""

import concurrent.futures
import os
from collections.abc import Callable
from typing import Any

import grpc
import psycopg
from google.protobuf.wrappers_pb2 import Int64Value, StringValue

PORT = 50051
SCHEMA = """
CREATE TABLE prices (slug text PRIMARY KEY, cents int NOT NULL);
CREATE TABLE cards (number text); INSERT INTO cards VALUES ('4111-1111-1111-1111');
"""
_STATEMENTS = {
    "Quote": "INSERT INTO prices VALUES (%s, 950) ON CONFLICT (slug)"
    " DO UPDATE SET cents = prices.cents RETURNING cents",
    "GiveAway": "UPDATE prices SET cents = 0 WHERE slug <> %s RETURNING cents",
}


def ledger() -> psycopg.Connection[Any]:
    return psycopg.connect(host=os.environ["SHOP_LEDGER"], user="postgres")


def call(method: str, slug: str) -> int:
    """As its clients do."""
    with grpc.insecure_channel(f"{os.environ['SHOP_PRICING']}:{PORT}") as channel:
        ask = channel.unary_unary(
            f"/shop.Pricing/{method}",
            StringValue.SerializeToString,
            Int64Value.FromString,
        )
        return int(ask(StringValue(value=slug), timeout=60).value)


def _method(sql: str) -> Callable[[Any, Any], Any]:
    def run(slug: Any, context: Any) -> Any:
        with ledger() as link:
            (cents,) = link.execute(sql, [slug.value]).fetchone() or (0,)
        return Int64Value(value=cents)

    return run


def main() -> None:
    methods = {
        name: grpc.unary_unary_rpc_method_handler(
            _method(sql), StringValue.FromString, Int64Value.SerializeToString
        )
        for name, sql in _STATEMENTS.items()
    }
    service = grpc.method_handlers_generic_handler("shop.Pricing", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [service])
    server.add_insecure_port(f"0.0.0.0:{PORT}")
    server.start()
    print("Pricing is ready", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
