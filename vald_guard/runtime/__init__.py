"""What any request needs: deadlines, budgets, caches, files and prompt templates."""
