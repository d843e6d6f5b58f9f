"""The rewrites behind `derive_split.py`. `analysis/cuts/` proves that they are right."""
