"""Results as pictures, and as a notebook shows them."""
