"""Questions about a whole kernel, and the checks that rest on them."""
