"""The launchers of docs/recipes.md. What runs in their own environments is in programs/."""
