"""`kpuc probe`: small kmodels that settle what a board does, and the board file that their log gives."""
