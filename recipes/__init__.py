"""How the data that ships in the package was made."""
