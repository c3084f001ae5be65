"""The cover tree of Gu, Napier, Sun and Wang, "Parallel Cover Trees and their Applications" (SPAA 2022)."""
