"""What is made of finished runs, and of a game before one: tables, pictures and checks."""
