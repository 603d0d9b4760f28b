"""Karkera, Adak, Chattopadhyay and Saqib, EiT (Neurocomputing)."""
