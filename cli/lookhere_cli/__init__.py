"""The `lookhere` command. Torch and Ray are imported only by the commands that use them."""
