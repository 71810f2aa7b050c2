"""Networks, and the policies and critics that are made of them."""
