"""A small shop of real services on loopback, in which one service at a time can be slowed."""

from benchmarks.faults.shop import Fault, Shop
from benchmarks.faults.topology import FRONT, SERVICES

__all__ = ["FRONT", "SERVICES", "Fault", "Shop"]
