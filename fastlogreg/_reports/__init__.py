"""Result tables. They hold numbers only, and do not depend on how those were computed."""
