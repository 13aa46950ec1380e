"""Our own layers, a file for each family. Importing a file registers its classes."""
