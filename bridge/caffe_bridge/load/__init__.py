"""From files to one Net, with every obstacle found on the way."""
