"""The scheduler, which keeps a lake current while nobody is watching."""
