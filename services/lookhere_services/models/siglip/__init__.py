"""SigLIP, which embeds pictures and texts in one space."""
