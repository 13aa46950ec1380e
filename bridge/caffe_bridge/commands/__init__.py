"""The typed functions behind the commands. Only the command line prints or exits."""
