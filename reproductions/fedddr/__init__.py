"""Singh and Singh, FedDDR (IDDM 2023, CEUR-WS 3609)."""
