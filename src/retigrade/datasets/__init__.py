"""Label tables and folders -> labelled photos; their audit; splits."""
