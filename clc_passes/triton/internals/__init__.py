"""Hooks into Triton's compiler and launcher, which are no stable interface.

Nothing here changes Triton itself, or any other kernel.
"""
