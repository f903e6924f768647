"""Recipes as data, runs over many seeds, and the papers' tables. Only `runner` and `reproduce` import torch."""

from dgl_deepgcn.recipes.recipe import Recipe, load_recipe, recipe_names

__all__ = ["Recipe", "load_recipe", "recipe_names"]
