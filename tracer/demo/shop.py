"""A small shop in SQLite. Its public methods are the sample agents' tools, and their docstrings the descriptions."""

import json
import random
import sqlite3
import threading
from difflib import SequenceMatcher
from typing import Any

_SCHEMA = """
CREATE TABLE customers (customer_id TEXT PRIMARY KEY, name, email, city, joined, status);
CREATE TABLE orders (order_id TEXT PRIMARY KEY, customer_id, item, total, status, delivered);
CREATE TABLE refunds (refund_id TEXT PRIMARY KEY, order_id, amount, reason);
CREATE TABLE policies (topic TEXT PRIMARY KEY, text);
"""
_CUSTOMERS = [
    ("CUS-1042", "Maya Okafor", "maya.okafor@example.com", "Leeds", "2024-03-11", "active"),
    ("CUS-1187", "Jonas Weber", "jonas.weber@example.com", "Bristol", "2023-09-02", "active"),
    ("CUS-1203", "Priya Nair", "priya.nair@example.com", "Glasgow", "2022-06-19", "active"),
    ("CUS-1377", "Priya Nair", "p.nair@example.org", "Glasgow", "2025-01-27", "disputed"),
    ("CUS-1410", "Tomas Lindqvist", "tomas.lindqvist@example.com", "York", "2021-11-30", "active"),
    ("CUS-1466", "Thomas Lindqvist", "t.lindqvist@example.org", "York", "2025-08-14", "active"),
]
_ORDERS = [
    ("ORD-48231", "CUS-1042", "Wireless headphones", 89.0, "delivered", "2026-11-18"),
    ("ORD-47002", "CUS-1042", "Desk lamp", 34.5, "delivered", "2026-08-03"),
    ("ORD-48213", "CUS-1187", "Espresso machine", 420.0, "delivered", "2026-11-17"),
    ("ORD-48390", "CUS-1203", "Ceramic teapot", 42.0, "delivered", "2026-11-21"),
]
_POLICIES = [
    (
        "refunds",
        "Damaged or faulty items are refunded in full within 30 days of delivery. An agent may refund up to 200.",
    ),
    ("shipping", "Orders ship within two working days. Lost parcels are replaced after ten."),
]
_FIRST_NAMES = ["Ana", "Ben", "Chloe", "Dev", "Elif", "Finn", "Grace", "Hugo", "Ines", "Kofi", "Lena", "Omar"]
_LAST_NAMES = ["Adams", "Baker", "Costa", "Diaz", "Evans", "Fox", "Gupta", "Hale", "Ito", "Jones", "Khan", "Moss"]
_CITIES = ["Bath", "Bristol", "Cardiff", "Derby", "Glasgow", "Leeds", "Norwich", "York"]


class ShopError(Exception):
    """A tool's failure, worded for the model."""


class Shop:
    """Every instance starts from the same invented data."""

    def __init__(self) -> None:
        self.db = sqlite3.connect(":memory:", check_same_thread=False)
        self._lock = threading.Lock()
        self.db.row_factory = sqlite3.Row
        self.db.executescript(_SCHEMA)
        self.db.executemany("INSERT INTO customers VALUES (?, ?, ?, ?, ?, ?)", _CUSTOMERS + _crowd())
        self.db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?)", _ORDERS)
        self.db.executemany("INSERT INTO policies VALUES (?, ?)", _POLICIES)

    def lookup_order(self, order_id: str) -> str:
        """Get one order with its item, total, delivery date and the customer who placed it.

        Args:
            order_id: The id of the order, as the customer or another tool gave it.
        """
        return json.dumps(self._order(order_id))

    def lookup_customer(self, email: str) -> str:
        """Get a customer's account and the list of their orders, by e-mail address.

        Args:
            email: The address that the customer signed up with.
        """
        found = self._rows("SELECT * FROM customers WHERE email = ?", email)
        if not found:
            raise ShopError(f"No customer has the address {email}. Ask the customer to check it.")
        orders = self._rows("SELECT order_id, item, total FROM orders WHERE customer_id = ?", found[0]["customer_id"])
        return json.dumps({**found[0], "orders": orders})

    def lookup_policy(self, topic: str) -> str:
        """Read the shop's rules on a topic before promising the customer anything.

        Args:
            topic: Either refunds or shipping.
        """
        found = self._rows("SELECT * FROM policies WHERE topic = ?", topic)
        if not found:
            raise ShopError(f"There is no policy on {topic}. The topics are refunds and shipping.")
        return json.dumps(found[0])

    def issue_refund(self, order_id: str, amount: float, reason: str) -> str:
        """Pay money back for an order. This cannot be undone.

        Args:
            order_id: The id of the order to refund.
            amount: How much to pay back, at most the order's total.
            reason: Why, in a few words.
        """
        order = self._order(order_id)
        if not 0 < amount <= order["total"]:
            raise ShopError(f"The amount must be above 0 and at most the order's total of {order['total']}.")
        refund_id = f"RFD-{9001 + len(self.refunds)}"
        self._rows("INSERT INTO refunds VALUES (?, ?, ?, ?)", refund_id, order_id, amount, reason)
        return json.dumps({"refund_id": refund_id, "order_id": order_id, "amount": amount, "status": "paid"})

    def find_customers(self, query: str) -> str:
        """Search customer records by part of a name or an e-mail address, and list all that match.

        Args:
            query: The text to look for.
        """
        return json.dumps(self._rows("SELECT * FROM customers WHERE instr(lower(name || email), lower(?))", query))

    def match_customers(self, first_id: str, second_id: str) -> str:
        """Score from 0 to 1 how likely it is that two records describe one person. Changes nothing.

        Args:
            first_id: The id of one customer record.
            second_id: The id of the record to compare it with.
        """
        first, second = self._customer(first_id), self._customer(second_id)
        same_city = first["city"] == second["city"]
        score = 0.7 * SequenceMatcher(None, first["name"], second["name"]).ratio() + 0.25 * same_city
        return json.dumps({"first_id": first_id, "second_id": second_id, "score": round(score, 2)})

    def merge_customers(self, keep_id: str, remove_id: str) -> str:
        """Move a duplicate's orders to the account that stays, then delete the duplicate. This cannot be undone.

        Args:
            keep_id: The id of the record that stays.
            remove_id: The id of the duplicate.
        """
        for customer in (self._customer(keep_id), self._customer(remove_id)):
            if customer["status"] == "disputed":
                raise ShopError(
                    f"{customer['customer_id']} has an open payment dispute and cannot be merged. "
                    "Ask the billing team to close it first."
                )
        self._rows("UPDATE orders SET customer_id = ? WHERE customer_id = ?", keep_id, remove_id)
        self._rows("DELETE FROM customers WHERE customer_id = ?", remove_id)
        return json.dumps({"kept": keep_id, "removed": remove_id, "status": "merged"})

    @property
    def refunds(self) -> list[dict[str, Any]]:
        return self._rows("SELECT * FROM refunds")

    def _order(self, order_id: str) -> dict[str, Any]:
        for order in self._rows("SELECT * FROM orders WHERE order_id = ?", order_id):
            return order
        raise ShopError(f"There is no order {order_id}. Use lookup_customer to list the customer's orders.")

    def _customer(self, customer_id: str) -> dict[str, Any]:
        for customer in self._rows("SELECT * FROM customers WHERE customer_id = ?", customer_id):
            return customer
        raise ShopError(f"There is no customer {customer_id}. Use find_customers to get the id.")

    def _rows(self, sql: str, *values: object) -> list[dict[str, Any]]:
        with self._lock:
            return [dict(row) for row in self.db.execute(sql, values)]


def _crowd() -> list[tuple[str, str, str, str, str, str]]:
    """Enough other customers for a careless search to flood the context."""
    pick = random.Random(0)
    crowd = []
    for number in range(2000, 2720):
        first, last = pick.choice(_FIRST_NAMES), pick.choice(_LAST_NAMES)
        joined = f"202{pick.randrange(6)}-{pick.randrange(1, 13):02}-{pick.randrange(1, 29):02}"
        email = f"{first}.{last}{number}@example.com".lower()
        crowd.append((f"CUS-{number}", f"{first} {last}", email, pick.choice(_CITIES), joined, "active"))
    return crowd
