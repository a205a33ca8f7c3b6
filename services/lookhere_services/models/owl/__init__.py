"""OWL-ViT and OWLv2, which find boxes for any text."""
