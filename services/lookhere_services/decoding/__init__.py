"""The one decoding loop. It knows no model."""
