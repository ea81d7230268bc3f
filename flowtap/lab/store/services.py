"""What each of the six services does with a request."""

from collections.abc import Callable

from flowtap.lab.store.peers import Peers

PRICE, DEPOSIT = 3, 2
SHIPMENTS = "shipments.log"


def create_user(peers: Peers, user: str) -> None:
    peers.sql("INSERT INTO users (name, balance) VALUES (%s, 0)", user)


def rent(peers: Peers, user: str, dvd: int) -> None:
    peers.post("user-update", "/charges", user=user)
    peers.publish(user=user, dvd=dvd)


def charge(peers: Peers, user: str) -> None:
    peers.sql("UPDATE users SET balance = balance - %s WHERE name = %s", PRICE, user)


def credit(peers: Peers, user: str) -> None:
    peers.sql("UPDATE users SET balance = balance + %s WHERE name = %s", DEPOSIT, user)


def fill_order(peers: Peers, user: str, dvd: int) -> None:
    peers.sql("UPDATE dvds SET stock = stock - 1 WHERE id = %s", dvd)
    peers.post("shipping", "/shipments", user=user, dvd=dvd)


def ship(peers: Peers, user: str, dvd: int) -> None:
    with open(SHIPMENTS, "a") as log:
        log.write(f"{(user, dvd)!r}\n")


def take_back(peers: Peers, user: str, dvd: int) -> None:
    peers.post("user-update", "/credits", user=user)
    peers.post("dvd-update", "/restocks", dvd=dvd)


def restock(peers: Peers, dvd: int) -> None:
    peers.sql("UPDATE dvds SET stock = stock + 1 WHERE id = %s", dvd)


ROUTES: dict[str, dict[str, Callable[..., None]]] = {
    "contract-update": {"/rentals": rent},
    "user-create": {"/users": create_user},
    "user-update": {"/charges": charge, "/credits": credit},
    "dvd-update": {"/restocks": restock},
    "dvd-return": {"/returns": take_back},
    "shipping": {"/shipments": ship},
}
CONSUMERS = {"dvd-update": fill_order}
