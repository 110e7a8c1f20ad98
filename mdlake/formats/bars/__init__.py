"""The steps that only tables of bars take: `layout`, then `conversion`, which calls the others."""
