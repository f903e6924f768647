"""Users' node and edge tables: from a file's bytes to a `Dataset`, and predictions back."""
