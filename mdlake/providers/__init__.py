"""Where bars come from. A source's spellings, conventions and exceptions stop here."""
