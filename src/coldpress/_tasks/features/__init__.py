"""A network's inner layers as features."""
