"""Recipes as data, the papers' tables, and the OGB form. Importing this imports no torch."""

from dgl_deepgcn.recipes.recipe import Recipe, load_recipe, recipe_names

__all__ = ["Recipe", "load_recipe", "recipe_names"]
