"""File input: each row is converted to the JSON record that a topic would contain."""
